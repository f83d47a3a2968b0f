package main

import (
	"bufio"
	"bytes"
	"fmt"
	"image"
	"image/jpeg"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/internal/testkit"
)

func TestDemoNeedsNothingAndLeavesNothing(t *testing.T) {
	s := newShell(t)
	output := s.ok("demo")
	assert.Regexp(t, `(?s)PNG, 640x480.*
   pixels  FP32  \[3,224,224\] .*
   size    INT64 \[2\] +\[640 480\]
   format  BYTES \[\] +"png"
   Checked: all 150528 values .*"size"
   size    INT64 \[2\] +\[640 480\]
   Nothing else came back.* 588 KiB back
   tensorduct +\d+ µs .*
   plain gRPC +\d+ µs `, output)
	assert.Empty(t, s.files())
	assert.NoFileExists(t, s.socket+".lock", "the user's socket is not the demo's")
}

func TestDemoTakesAnImage(t *testing.T) {
	s := newShell(t)
	var file bytes.Buffer
	require.NoError(t, jpeg.Encode(&file, image.NewGray(image.Rect(0, 0, 30, 20)), nil))
	s.write("black.jpg", file.String())
	output := s.ok("demo", "black.jpg")
	assert.Contains(t, output, "black.jpg (JPEG, 30x20, ")
	assert.Contains(t, output, "from -2.118 to -1.804") // -0.485/0.229 and -0.406/0.225

	s.write("cut.jpg", file.String()[:file.Len()-8])
	s.write("notes.txt", "hello")
	s.fails("cut.jpg: the image is truncated", "demo", "cut.jpg")
	s.fails("notes.txt: not a PNG or JPEG image", "demo", "notes.txt")
	s.fails("open none.png: no such file", "demo", "none.png")
}

func TestDemoCleansUpHoweverItEnds(t *testing.T) {
	for name, c := range map[string]struct {
		signal syscall.Signal
		toStub bool
		stderr string
	}{
		"Ctrl-C":      {syscall.SIGINT, false, "tensorduct: interrupted\n"},
		"killed":      {syscall.SIGKILL, false, ""},
		"stub killed": {syscall.SIGKILL, true, "tensorduct: "},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShell(t)
			var stderr strings.Builder
			cmd := s.command("demo")
			cmd.Stderr = &stderr
			pipe, err := cmd.StdoutPipe()
			require.NoError(t, err)
			require.NoError(t, cmd.Start())
			stdout := bufio.NewReader(pipe)
			_, err = stdout.ReadString('\n')
			require.NoError(t, err)
			var stubPID int
			_, err = fmt.Fscanf(stdout, `Model "preprocess" in process %d`, &stubPID)
			require.NoError(t, err)

			target := cmd.Process.Pid
			if c.toStub {
				target = stubPID
			}
			require.NoError(t, syscall.Kill(target, c.signal))
			_, _ = io.Copy(io.Discard, stdout)
			assert.Error(t, cmd.Wait())
			assert.Contains(t, stderr.String(), c.stderr)
			assert.Empty(t, s.files())
			testkit.Eventually(t, "the stub has ended", func() bool {
				stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", stubPID))
				return err != nil || strings.Contains(string(stat), ") Z ")
			})
		})
	}
}
