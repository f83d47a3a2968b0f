package control

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/testkit"
)

func TestWaitReadyAcrossStartAndRestart(t *testing.T) {
	checkDescriptors(t)
	socket := testkit.Socket(t)
	c, ctx := newClient(t, socket), testContext(t)
	assert.NoError(t, c.Unreachable(), "it has not tried yet")
	ready := make(chan error, 1)
	go func() { ready <- c.WaitReady(ctx, "net") }()

	var stop func()
	var oldTicket []byte
	for _, restarts := range []bool{true, false} {
		testkit.Eventually(t, "the client finds no daemon", func() bool { return c.Unreachable() != nil })
		_, err := c.Deposit(newCounters(t).File())
		assertStatus(t, err, codes.Unavailable, "passing a descriptor through the daemon")
		stop = serve(t, socket)
		require.NoError(t, c.WaitReady(ctx, ""))
		assert.NoError(t, c.Unreachable())
		if restarts {
			oldTicket = depositFile(t, c, newCounters(t).File())
			stop()
		}
	}
	_, err := c.Claim(oldTicket)
	assertStatus(t, err, codes.Unavailable, "unknown, used or expired")

	register(t, c, 1, newModel("other"))
	assert.Empty(t, ready)
	register(t, c, 2, newModel("net"))
	assert.NoError(t, <-ready)
}

func TestWaitReadySaysWhatIsMissing(t *testing.T) {
	socket := testkit.Socket(t)
	c := newClient(t, socket)
	// A wait may end before it has learnt anything, so it is repeated.
	says := func(want string) {
		testkit.Eventually(t, "the error is: "+want, func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
			defer cancel()
			err := c.WaitReady(ctx, "net")
			require.ErrorIs(t, err, context.DeadlineExceeded)
			assertStatus(t, err, codes.DeadlineExceeded, "")
			return err.Error() == want
		})
	}
	says(`no daemon is running at "` + socket + `" (start one with "tensorduct serve")`)
	serve(t, socket)
	says(`model "net" has no running instance`)
}

func TestWaitReadyGivesUp(t *testing.T) {
	socket := testkit.Socket(t)
	c, ctx := newClient(t, socket), testContext(t)
	assertStatus(t, c.WaitReady(ctx, "two\nlines"), codes.InvalidArgument, "control characters")
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	assertStatus(t, c.WaitReady(cancelled, ""), codes.Canceled, "has not answered")

	listener, err := net.Listen("unix", socket)
	require.NoError(t, err)
	other := grpc.NewServer()
	defer other.Stop()
	go func() { _ = other.Serve(listener) }()
	assertStatus(t, c.WaitReady(ctx, ""), codes.Unimplemented, "unknown service")

	require.NoError(t, c.Close())
	assertStatus(t, c.WaitReady(ctx, ""), codes.Canceled, "closing")
}
