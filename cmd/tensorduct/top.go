package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

func newTopCommand() *cobra.Command {
	var socket string
	var frames uint
	interval := time.Second
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Watch models and links: rates, latency, queues and memory",
		Long: `Watch every model and link, direct ones too. The figures are read from outside, at no
cost to the calls. Press q to quit. If standard output is no terminal, frames follow each other.`,
		Args: atMostArgs(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if interval < 10*time.Millisecond {
				return usageError(cmd, "--interval must be 10ms or more")
			}
			ctx, quit := context.WithCancel(cmd.Context())
			defer quit()
			before, err := takeSample(ctx, socket)
			if err != nil {
				return err
			}
			screen := openScreen(cmd.OutOrStdout(), frames == 0, quit)
			defer screen.close()
			for shown, pause := uint(0), min(interval, 250*time.Millisecond); frames == 0 || shown < frames; shown, pause = shown+1, interval {
				if !screen.wait(ctx, pause) {
					break
				}
				now, err := takeSample(ctx, socket)
				if err == nil {
					screen.show(newStatusReport(before, now).top())
				} else if ctx.Err() == nil { // the daemon may come back
					screen.show(errorLine(err) + "\n")
				}
				before = now
			}
			return nil
		},
	}
	addSocketFlag(cmd, &socket)
	addDurationFlag(cmd, &interval, "interval", "the `DURATION` between frames")
	cmd.Flags().UintVarP(&frames, "frames", "n", 0, "print this `NUMBER` of frames as plain text, and exit")
	return cmd
}

func takeSample(ctx context.Context, socket string) (sample, error) {
	status, err := askDaemon(ctx, socket, "", false, 0)
	return sample{status, time.Now()}, err
}

// screen is a whole terminal, or else plain output.
type screen struct {
	out     io.Writer
	whole   bool
	keys    *term.State // to restore, if keys are read
	resized chan os.Signal
	frame   string
}

const (
	enterScreen = "\x1b[?1049h\x1b[?25l\x1b[?7l" // the other buffer, with no cursor and no wrapping
	leaveScreen = "\x1b[?7h\x1b[?25h\x1b[?1049l"
	ctrlC       = 3
)

func openScreen(out io.Writer, live bool, quit func()) *screen {
	s := &screen{out: out, resized: make(chan os.Signal, 1)}
	if s.whole = live && term.IsTerminal(syscall.Stdout) && os.Getenv("TERM") != "dumb"; !s.whole {
		return s
	}
	signal.Notify(s.resized, syscall.SIGWINCH)
	fmt.Fprint(out, enterScreen)
	if s.keys, _ = term.MakeRaw(syscall.Stdin); s.keys != nil {
		go func() {
			defer quit()
			for key := make([]byte, 1); key[0] != 'q' && key[0] != ctrlC; {
				if _, err := os.Stdin.Read(key); err != nil {
					return
				}
			}
		}()
	}
	return s
}

func (s *screen) close() {
	if s.keys != nil {
		_ = term.Restore(syscall.Stdin, s.keys)
	}
	if s.whole {
		fmt.Fprint(s.out, leaveScreen)
	}
}

// wait reports false if ctx ends first.
func (s *screen) wait(ctx context.Context, pause time.Duration) bool {
	for due := time.After(pause); ; {
		select {
		case <-due:
			return true
		case <-ctx.Done():
			return false
		case <-s.resized:
			s.show(s.frame)
		}
	}
}

func (s *screen) show(frame string) {
	if s.frame = frame; !s.whole {
		fmt.Fprintln(s.out, frame)
		return
	}
	lines := strings.Split(strings.TrimSuffix(frame, "\n"), "\n")
	width, height, err := term.GetSize(syscall.Stdout)
	if err == nil && height > 1 && len(lines) > height {
		lines = append(lines[:height-1], fmt.Sprintf("... and %d more lines", len(lines)-height+1))
	}
	for i, line := range lines {
		if width > 0 {
			line = fmt.Sprintf("%.*s", width, line)
		}
		lines[i] = "\x1b[2K" + line
	}
	fmt.Fprint(s.out, "\x1b[H", strings.Join(lines, "\r\n"), strings.Repeat("\r\n\x1b[2K", max(height-len(lines), 0)))
}
