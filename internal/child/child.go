// Package child runs this program again as a helper process, for the demo and the
// benchmark. A child's standard input is its lifeline: it ends when its parent
// stops it or dies, however that happens.
package child

import (
	"context"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// stopGrace is how long a child may take to exit by itself.
const stopGrace = 2 * time.Second

// Process is a running child.
type Process struct {
	cmd      *exec.Cmd
	lifeline io.Closer
	exited   chan struct{}
}

// Start runs this executable with args. The child has files as descriptors 3 and
// up, and shares standard error.
func Start(args []string, files ...*os.File) (*Process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	return StartProgram(self, args, files...)
}

// StartProgram is [Start] for another executable, which must watch its standard input.
func StartProgram(program string, args []string, files ...*os.File) (_ *Process, err error) {
	p := &Process{cmd: exec.Command(program, args...), exited: make(chan struct{})}
	p.cmd.Stderr, p.cmd.ExtraFiles = os.Stderr, files
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ctrl-C is for the parent to handle
	if p.lifeline, err = p.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = p.cmd.Wait() // a child reports its own failure on standard error
		close(p.exited)
	}()
	return p, nil
}

// PID returns the child's process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Exited is closed once the child has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Stop ends the child and waits for it.
func (p *Process) Stop() {
	_ = p.lifeline.Close()
	select {
	case <-p.exited:
	case <-time.After(stopGrace):
		_ = p.cmd.Process.Kill()
		<-p.exited
	}
}

// Lifetime is for the child. It returns a context that ends with its lifeline.
func Lifetime(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		_, _ = io.Copy(io.Discard, os.Stdin)
	}()
	return ctx
}
