package stub

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/lease"
	"github.com/tensorduct/tensorduct/tensor"
)

// Call is a handler's view of one call. It and all its tensors, their shapes
// included, last until the handler returns; after that its methods fail, and
// never affect another call. The methods that make outputs are for one goroutine
// at a time.
type Call struct {
	call       *call
	generation uint64
}

func (h Call) current() bool { return h.call != nil && h.call.generation.Load() == h.generation }

// Context returns a context that has the caller's deadline, and ends when the
// caller cancels or dies, or the handler returns. It is made on first use, so
// that a handler with no need of it allocates nothing.
func (h Call) Context() context.Context {
	if c := h.call; c != nil {
		c.server.mu.Lock()
		defer c.server.mu.Unlock()
		if h.current() {
			return c.context()
		}
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	cancel(errCallEnded)
	return ctx
}

// lazyContext is a call's context, for a function that seldom looks at it.
type lazyContext call

func (l *lazyContext) get() context.Context {
	return Call{(*call)(l), l.generation.Load()}.Context()
}

func (l *lazyContext) Deadline() (time.Time, bool) { return l.get().Deadline() }
func (l *lazyContext) Done() <-chan struct{}       { return l.get().Done() }
func (l *lazyContext) Err() error                  { return l.get().Err() }
func (l *lazyContext) Value(key any) any           { return l.get().Value(key) }

// Input returns an input's elements in place, for reading. They may be read-only,
// and a write would then fault: use [MutableInput] to work in place.
func Input[T tensor.Element](call Call, name string) ([]T, error) {
	e, err := call.find(name)
	if err != nil {
		return nil, err
	}
	return lease.View[T](&e.Tensor)
}

// MutableInput is [Input] for writing. It costs a copy only if someone else can see the
// input: the caller kept it, or the handler has kept it or made it an output. The copy
// then stands in for the input.
func MutableInput[T tensor.Element](call Call, name string) ([]T, error) {
	e, err := call.find(name)
	if err != nil {
		return nil, err
	}
	call.call.inputs.MakeWritable(e)
	return lease.View[T](&e.Tensor)
}

// Input returns an input in place. It fails with NotFound for an optional input
// that the caller left out.
func (h Call) Input(name string) (tensor.Tensor, error) {
	e, err := h.find(name)
	if err != nil {
		return tensor.Tensor{}, err
	}
	return e.Tensor, nil
}

func (h Call) find(name string) (*lease.Entry, error) {
	if !h.current() {
		return nil, errCallEnded
	}
	if e := h.call.inputs.Find(name); e != nil {
		return e, nil
	}
	model := h.call.server.model
	if _, declared := model.Inputs.Find(name); !declared {
		return nil, fault.New(codes.Internal, "the handler asked for input %q, which model %q does not declare", name, model.Name)
	}
	return nil, fault.New(codes.NotFound, "the call has no input %q", name)
}

// Inputs returns all inputs in place, in the order that the caller gave them. You may
// sort the slice, and [Call.Take] inputs while you range over it.
func (h Call) Inputs() []tensor.Tensor {
	if !h.current() {
		return nil
	}
	return h.call.inputs.List()
}

// Kept is one tensor that outlives its call: see [backend.Kept.Tensor] and
// [backend.Kept.Release]. A request to another model can share it with no copy.
type Kept = backend.Kept

// Keep holds on to an input after the handler returns. Until its release it counts
// against the caller's budget, and holds up no other call. An input in a client's
// region is copied when Tensor is first called, or else when the handler returns.
func (h Call) Keep(name string) (*Kept, error) {
	e, err := h.find(name)
	if err != nil {
		return nil, err
	}
	return (*Kept)(h.call.inputs.Keep(e)), nil
}

// Take is [Call.Keep] that also removes the input from the call. Whoever it is then
// sent to last may write to it, unless it came read-only.
func (h Call) Take(name string) (*Kept, error) {
	e, err := h.find(name)
	if err != nil {
		return nil, err
	}
	return (*Kept)(h.call.inputs.Take(e)), nil
}

// Params returns a copy of the request parameters, as bool, int64, uint64,
// float64 and string values, or nil if there are none.
func (h Call) Params() map[string]any {
	if !h.current() {
		return nil
	}
	return h.call.inputs.Params()
}

// ID returns the name that the caller gave the call, or "".
func (h Call) ID() string {
	if !h.current() {
		return ""
	}
	return h.call.inputs.RequestID()
}
