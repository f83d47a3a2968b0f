package examples

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tensorduct/tensorduct/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func TestTheBackendCallsTheStub(t *testing.T) {
	backend := testkit.Build(t, "examples/backend", "")
	stub := testkit.Build(t, "examples/stub", "")
	command := testkit.Build(t, "cmd/tensorduct", "")

	// The daemon starts last, because the examples wait for it.
	socket := testkit.Socket(t)
	caller := testkit.Start(t, socket, backend)
	testkit.Start(t, socket, stub)
	testkit.Start(t, socket, command, "serve", "--http-port=0", "--grpc-port=0", "--metrics-port=0")

	assert.Zero(t, caller.Wait(t))
	assert.Equal(t, "[0 2 4 6] ... 1998\n", caller.Output())
}
