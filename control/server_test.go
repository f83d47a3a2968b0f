package control

import (
	"context"
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/testkit"
	"github.com/tensorduct/tensorduct/shm"
)

func TestShutdownEndsEverything(t *testing.T) {
	checkDescriptors(t)
	socket := testkit.Socket(t)
	stop, c := serve(t, socket), newClient(t, socket)
	stub, backend := register(t, c, 1, newModel("net")), watch(t, c, "other", depositFile(t, c, newCounters(t).File()))
	backend.next()
	unclaimed, _ := depositSocket(t, c)
	unanswered := beginPlan(testContext(t), c, 1)
	stub.command()

	stop()
	assert.NoFileExists(t, socket)
	assert.NoFileExists(t, socket+".fd")
	_, err := stub.stream.Recv()
	assertStatus(t, err, codes.Unavailable, "")
	_, err = backend.stream.Recv()
	assertStatus(t, err, codes.Unavailable, "")
	_, err = unanswered()
	assertStatus(t, err, codes.Unavailable, "")
	_, _, err = shm.Receive(unclaimed, make([]byte, 1), testkit.Timeout)
	assert.ErrorIs(t, err, io.EOF)
	require.NoError(t, c.Close())
	goleak.VerifyNone(t)
}

// Left alone, gRPC waits two minutes for a client's greeting, and the broker
// ends its own wait with an answer.
func TestSilentClientsDoNotHoldUpShutdown(t *testing.T) {
	checkDescriptors(t)
	socket := testkit.Socket(t)
	stop := serve(t, socket)
	silent, err := net.Dial("unix", socket)
	require.NoError(t, err)
	defer func() { assert.NoError(t, silent.Close()) }()
	_, err = silent.Read(make([]byte, 1)) // the daemon's greeting: it has accepted
	require.NoError(t, err)
	silentToBroker := dialBroker(t, socket)
	depositSocket(t, newClient(t, socket)) // accepted after the silent one

	stop()
	_, _, err = shm.Receive(silentToBroker, make([]byte, 1), testkit.Timeout)
	assert.ErrorIs(t, err, io.EOF)
}

func TestServeWithAnEndedContext(t *testing.T) {
	checkDescriptors(t)
	socket := testkit.Socket(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for range 20 {
		server, err := Listen(socket)
		require.NoError(t, err)
		require.NoError(t, server.Serve(ctx))
		assert.NoFileExists(t, socket)
	}
}
