package topic

import (
	"fmt"
	"sync/atomic"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/lease"
	"github.com/tensorduct/tensorduct/internal/link"
	"github.com/tensorduct/tensorduct/internal/reuse"
	"github.com/tensorduct/tensorduct/internal/schema"
	"github.com/tensorduct/tensorduct/tensor"
)

// message is the state behind a Message. It is reused.
type message struct {
	generation atomic.Uint64 // advances at each release
	message    link.Message
	from       *inlet
	names      []string // of the last message here; the next most often has the same, which then need no check or copy
}

var messages reuse.Cache[message]

func (m *message) recycle() {
	m.message.Reset()
	m.from = nil
	messages.Put(m)
}

// accept names and validates the tensors. It needs no lock.
func (m *message) accept() error {
	entries, rest := m.message.Entries, m.message.Names()
	for i := range entries {
		if len(rest) == 0 || int(rest[0]) >= len(rest) {
			return fmt.Errorf("tensor %d has no name", i)
		}
		name := rest[1 : 1+int(rest[0])]
		rest = rest[1+len(name):]
		if i >= len(m.names) || m.names[i] != string(name) {
			if err := schema.CheckName("tensor", string(name)); err != nil {
				return err
			}
			m.names = append(m.names[:i], string(name))
		}
		if m.message.Find(m.names[i]) != nil {
			return fmt.Errorf("tensor %q came twice", name)
		}
		entries[i].Name = m.names[i]
		if err := entries[i].Accept(); err != nil {
			return err
		}
	}
	return nil
}

// Message holds validated tensors, in this host's byte order, until [Message.Release]. Do not write to them: other
// subscribers read the same memory, and a write faults. Several goroutines may read a message. The zero Message is a released one.
type Message struct {
	message    *message
	generation uint64
}

func (h Message) current() bool {
	return h.message != nil && h.message.generation.Load() == h.generation
}

func (h Message) find(name string) (*lease.Entry, error) {
	if !h.current() {
		return nil, fault.New(codes.FailedPrecondition, "tensor %q: the message was released", name)
	}
	e := h.message.message.Find(name)
	if e == nil {
		return nil, fault.New(codes.NotFound, "the message has no tensor %q", name)
	}
	return e, nil
}

// View returns a tensor's elements in place.
func View[T tensor.Element](message Message, name string) ([]T, error) {
	e, err := message.find(name)
	if err != nil {
		return nil, err
	}
	values, err := lease.View[T](&e.Tensor)
	return values, fault.With(codes.InvalidArgument, err)
}

// Tensor returns a tensor in place, or fails with NotFound.
func (h Message) Tensor(name string) (tensor.Tensor, error) {
	e, err := h.find(name)
	if err != nil {
		return tensor.Tensor{}, err
	}
	return e.Tensor, nil
}

// Tensors returns all tensors in place, in the publisher's order. The slice too lasts only until the release.
func (h Message) Tensors() []tensor.Tensor {
	if !h.current() {
		return nil
	}
	return h.message.message.List()
}

// Params returns a copy of the parameters, as bool, int64, uint64, float64 and string values, or nil if there are none.
func (h Message) Params() map[string]any {
	if !h.current() {
		return nil
	}
	return h.message.message.Params()
}

// Keep holds on to a tensor after the message's release. A request to a model, or another message, can share the tensor with no copy.
func (h Message) Keep(name string) (*backend.Kept, error) {
	e, err := h.find(name)
	if err != nil {
		return nil, err
	}
	return (*backend.Kept)(h.message.message.Keep(e)), nil
}

// Release lets go of the tensors' memory. It does nothing the second time.
func (h Message) Release() {
	if h.current() && h.message.generation.CompareAndSwap(h.generation, h.generation+1) {
		h.message.recycle()
	}
}
