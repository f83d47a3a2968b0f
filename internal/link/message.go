package link

import (
	"github.com/tensorduct/tensorduct/internal/lease"
	"github.com/tensorduct/tensorduct/internal/wire"
)

// Message is the tensors and extensions of one call or reply, being built or
// received. It is meant for reuse, and is for one goroutine at a time.
type Message struct {
	lease.Tensors
	wire.Extensions
	// Serial orders a stub's replies by the arrival of their calls. Reset keeps it.
	Serial uint64
}

// Reset releases the tensors and empties the message.
func (m *Message) Reset() {
	m.Tensors.Reset()
	m.Extensions.Reset()
}
