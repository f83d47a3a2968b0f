package link

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/internal/wire"
	"github.com/tensorduct/tensorduct/shm"
)

// interleaved runs a function in the middle of reading a ring, once.
type interleaved struct {
	*end
	meanwhile func()
}

func (i *interleaved) Receive(h wire.Header, body Body) error {
	if meanwhile := i.meanwhile; meanwhile != nil {
		i.meanwhile = nil
		meanwhile()
	}
	return i.end.Receive(h, body)
}

// This is SPIN's counterexample for EARLY_FLUSH in spec/link.pml.
func TestAWakeTakenOnTheWayToASegmentStillMovesTheBacklog(t *testing.T) {
	a, b := connect(t, newEndpoint(t), newEndpoint(t))
	b.handler = &interleaved{b, func() {
		require.NoError(t, a.ReadRing())
		a.lend(make([]byte, 1000))
	}}
	for range ringBytes/64 + 1 {
		b.Notify(wire.Header{Kind: wire.KindDrain})
	}
	b.Arm()
	a.Notify(wire.Header{Kind: wire.KindDrain})
	require.NoError(t, b.ReadSocket())
	b.next()
	b.next()

	_, _, err := shm.Receive(b.socket, make([]byte, 1), 0)
	assert.True(t, len(b.backlog.items) == 0 || err == nil, "the ring has room, but the backlog waits for a wake that will not come")
}
