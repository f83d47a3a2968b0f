package main

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tensorduct/tensorduct/internal/testkit"
)

var serve = []string{"serve", "--http-port=0", "--grpc-port=0", "--metrics-port=0"}

func TestServeEndsCleanlyOnASignal(t *testing.T) {
	for _, signal := range []os.Signal{syscall.SIGINT, syscall.SIGTERM} {
		s := newShell(t)
		daemon := s.startDaemon()
		s.startScale()
		daemon.Signal(signal)
		assert.Zero(t, daemon.Wait(t))
		assert.Contains(t, daemon.Output(), "listening socket="+s.socket)
		assert.NoFileExists(t, s.socket)
	}
}

func TestServeTakesASocketOnlyFromADeadDaemon(t *testing.T) {
	s := newShell(t)
	first := s.startDaemon()
	s.fails("another daemon is serving", serve...)
	first.Kill()
	s.startDaemon()
}

func TestTheSocketFlagOverridesTheEnvironment(t *testing.T) {
	s := newShell(t)
	other := testkit.Socket(t)
	daemon := s.start(append(serve, "--socket", other)...)
	testkit.Eventually(t, "it listens", func() bool { return strings.Contains(daemon.Output(), other) })
	assert.Equal(t, "ready\n", s.ok("status", "--ready", "--socket", other))
	s.fails("nor is any other", "infer", "scale", "--socket", other)
	s.fails("no daemon is running", "status")
}
