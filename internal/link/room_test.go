package link

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/internal/wire"
)

func TestAReaderGivesRoomBackBeforeItWaits(t *testing.T) {
	for name, prepareToWait := range map[string]func(*end){
		"spinning": (*end).Mark,
		"sleeping": func(e *end) {
			e.Arm()
			require.NoError(t, e.ReadRing())
		},
	} {
		a, b := connect(t, newEndpoint(t), newEndpoint(t))
		a.Notify(wire.Header{Kind: wire.KindDrain})
		require.NoError(t, b.ReadRing())
		assert.Zero(t, b.words.head.Load(), "%s: a store here would delay the reply", name)
		prepareToWait(b)
		assert.Equal(t, a.words.tail.Load(), b.words.head.Load(), name)
	}
}

// A reader that other links keep busy only ever polls.
func TestAFullRingDrainsThoughItsReaderNeverWaits(t *testing.T) {
	for _, c := range []struct{ records, sizeBytes int }{{3 * ringBytes / 64, 1}, {20, 60_000}} {
		a, b := connect(t, newEndpoint(t), newEndpoint(t))
		m := new(Message)
		require.NoError(t, m.SetRequestID(strings.Repeat("x", c.sizeBytes)))
		for id := range uint64(c.records) {
			require.NoError(t, a.send(wire.Header{Kind: wire.KindCall, ID: id}, m, nil))
		}
		require.NotZero(t, a.words.wantRoom.Load())
		for range c.records {
			require.NoError(t, b.ReadRing())
			require.NoError(t, a.ReadRing())
		}
		require.Equal(t, c.records, len(b.arrivals), "records of %d bytes", c.sizeBytes)
		for id := range uint64(c.records) {
			require.Equal(t, id, (<-b.arrivals).ID)
		}
	}
}

func TestASpinnerSeesWhatItsLinkHasToDo(t *testing.T) {
	a, b := connect(t, newEndpoint(t), newEndpoint(t))
	b.Mark()
	assert.False(t, b.Moved())
	a.Notify(wire.Header{Kind: wire.KindDrain})
	assert.True(t, b.Moved(), "a record that came after the mark")
	b.Mark()
	assert.True(t, b.Moved(), "a record that came before the mark")
	require.NoError(t, b.ReadRing())
	b.Mark()
	assert.False(t, b.Moved())
	for range ringBytes/64 + 1 {
		b.Notify(wire.Header{Kind: wire.KindDrain})
	}
	assert.True(t, b.Moved(), "a backlog")
}
