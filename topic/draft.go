package topic

import (
	"context"
	"sync/atomic"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/lease"
	"github.com/tensorduct/tensorduct/internal/link"
	"github.com/tensorduct/tensorduct/internal/schema"
	"github.com/tensorduct/tensorduct/tensor"
)

var errDraftEnded = fault.New(codes.FailedPrecondition, "the draft was already sent or released")

// draft is the state behind a Draft. It is reused.
type draft struct {
	publisher  *Publisher
	generation atomic.Uint64 // advances when the Draft ends
	message    link.Message
	holders    int // once it is sent: Send, and each outlet that keeps it. The publisher's lock guards this
}

func (d *draft) letGo() {
	d.holders--
	if d.holders == 0 {
		d.reuse()
	}
}

func (d *draft) reuse() {
	d.message.Reset()
	d.publisher.drafts.Put(d)
}

// Draft is a message being put together. It ends with [Draft.Send] or [Draft.Release], and is for one
// goroutine at a time. A method that fails leaves the draft as it was.
type Draft struct {
	draft      *draft
	generation uint64
}

// NewDraft returns an empty message.
func (p *Publisher) NewDraft() Draft {
	d := p.drafts.Get()
	d.publisher = p
	return Draft{d, d.generation.Load()}
}

func (h Draft) current() bool { return h.draft != nil && h.draft.generation.Load() == h.generation }

// admit fails unless a tensor may be added under a name.
func (h Draft) admit(name string) error {
	if !h.current() {
		return errDraftEnded
	}
	tensors := &h.draft.message.Tensors
	switch {
	case tensors.Find(name) != nil:
		return fault.New(codes.InvalidArgument, "the message already has a tensor %q", name)
	case len(tensors.Entries) == schema.MaxTensors:
		return fault.New(codes.InvalidArgument, "tensor %.255q: a message has at most %d tensors", name, schema.MaxTensors)
	}
	return schema.CheckName("tensor", name)
}

// Alloc adds a tensor and returns its memory, in shared memory, for you to fill. That memory may hold
// old bytes. No shape makes a scalar. If the budget is used up, Alloc waits for room.
func Alloc[T tensor.Element](ctx context.Context, draft Draft, name string, shape ...int64) ([]T, error) {
	t, err := draft.alloc(ctx, name, tensor.DataTypeOf[T](), shape)
	if err != nil {
		return nil, err
	}
	return lease.Elements[T](t), nil
}

// Alloc is the function [Alloc] for a datatype that is known only at run time.
func (h Draft) Alloc(ctx context.Context, name string, dataType tensor.DataType, shape ...int64) (tensor.Tensor, error) {
	t, err := h.alloc(ctx, name, dataType, shape)
	if err != nil {
		return tensor.Tensor{}, err
	}
	return *t, nil
}

func (h Draft) alloc(ctx context.Context, name string, dataType tensor.DataType, shape []int64) (*tensor.Tensor, error) {
	if err := h.admit(name); err != nil {
		return nil, err
	}
	tensors := &h.draft.message.Tensors
	e, missingBytes, err := tensors.AddFixed(name, dataType, shape)
	if err != nil {
		return nil, fault.With(codes.InvalidArgument, err)
	}
	if missingBytes > 0 {
		err = h.draft.publisher.pool.Alloc(ctx, tensors, missingBytes)
	}
	return &e.Tensor, err
}

// Copy adds a copy of a tensor, of any datatype and byte order.
func (h Draft) Copy(ctx context.Context, t tensor.Tensor) error {
	if err := h.admit(t.Name); err != nil {
		return err
	}
	if err := t.Validate(); err != nil {
		return fault.With(codes.InvalidArgument, err)
	}
	tensors := &h.draft.message.Tensors
	if _, err := tensors.Declare(t.Name, t.DataType, t.Order, t.Shape, int64(len(t.Data))); err != nil {
		return fault.With(codes.InvalidArgument, err)
	}
	return h.draft.publisher.pool.Copy(ctx, tensors, t.Data, nil)
}

// Share adds a kept tensor, such as a model's output or a tensor of another message, by reference.
func (h Draft) Share(ctx context.Context, name string, kept *backend.Kept) error {
	if err := h.admit(name); err != nil {
		return err
	}
	// As for a reply, a client's region is copied, since its owner may rewrite it.
	return h.draft.publisher.pool.Share(ctx, &h.draft.message.Tensors, name, (*lease.Kept)(kept), new(lease.Tensors))
}

// SetParam sets a parameter to a bool, an integer, a float or a string. A message's parameters and names may take 64 KiB.
func (h Draft) SetParam(key string, value any) error {
	if !h.current() {
		return errDraftEnded
	}
	return h.draft.message.SetParam(key, value)
}

// Send gives the message to every subscriber, or with none, discards it. Do not touch its tensors afterwards. Send waits, until ctx
// ends, while a subscriber that loses nothing is full. If ctx ends first, no subscriber gets the message. Send ends the draft even if it fails.
func (h Draft) Send(ctx context.Context) error {
	if !h.end() {
		return errDraftEnded
	}
	d := h.draft
	for i := range d.message.Entries {
		d.message.Entries[i].Index = i
	}
	err := d.message.SetNames(len(d.message.Entries), func(i int) string { return d.message.Entries[i].Name })
	if err == nil {
		err = d.message.CheckSize()
	}
	if err != nil {
		d.reuse()
		return err
	}
	return d.publisher.send(ctx, d)
}

// Release frees a draft that was not sent, and does nothing to one that was.
func (h Draft) Release() {
	if h.end() {
		h.draft.reuse()
	}
}

// end makes every copy of the Draft stale, and reports false if they already were.
func (h Draft) end() bool {
	return h.draft != nil && h.draft.generation.CompareAndSwap(h.generation, h.generation+1)
}
