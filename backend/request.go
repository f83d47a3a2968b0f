package backend

import (
	"context"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/link"
	"github.com/tensorduct/tensorduct/shm"
	"github.com/tensorduct/tensorduct/tensor"
)

var errRequestEnded = fault.New(codes.FailedPrecondition, "the request was already sent or released")

// Request is a call being put together. It ends with [Request.Call],
// [Request.Submit] or [Request.Release], and is for one goroutine at a time.
//
// Names, and datatypes and shapes that the model does not take, are reported by
// the call. A method that fails leaves the request as it was.
type Request struct{ ref }

// NewRequest returns an empty request.
func (m *Model) NewRequest() Request {
	c := m.calls.Get()
	c.flags = 0
	return Request{ref{c, c.generation.Load()}}
}

// Alloc adds an input and returns its memory, in shared memory, for you to fill.
// That memory may hold old bytes. No shape makes a scalar. If the budget is used
// up, Alloc waits for room, or with the context of a stub's call, overdraws the budget.
func Alloc[T tensor.Element](ctx context.Context, r Request, name string, shape ...int64) ([]T, error) {
	t, err := r.allocFixed(ctx, name, tensor.DataTypeOf[T](), shape)
	if err != nil {
		return nil, err
	}
	return link.Elements[T](t), nil
}

// Alloc is the function [Alloc] for a datatype that is known only at run time.
// The tensor is in this host's byte order.
func (r Request) Alloc(ctx context.Context, name string, dataType tensor.DataType, shape ...int64) (tensor.Tensor, error) {
	t, err := r.allocFixed(ctx, name, dataType, shape)
	if err != nil {
		return tensor.Tensor{}, err
	}
	return *t, nil
}

func (r Request) allocFixed(ctx context.Context, name string, dataType tensor.DataType, shape []int64) (*tensor.Tensor, error) {
	if !r.current() {
		return nil, errRequestEnded
	}
	t, size, err := r.call.inputs.DeclareFixed(name, dataType, shape)
	if err != nil {
		return nil, fault.With(codes.InvalidArgument, err)
	}
	return t, r.call.inputs.Alloc(ctx, r.call.model.pool, size)
}

// AllocBytes is [Request.Alloc] for a BYTES tensor, whose size, length prefixes
// included, must be stated.
func (r Request) AllocBytes(ctx context.Context, name string, sizeBytes int64, shape ...int64) (tensor.Tensor, error) {
	t, err := r.declare(name, tensor.Bytes, tensor.NativeOrder, shape, sizeBytes)
	if err == nil {
		err = r.call.inputs.Alloc(ctx, r.call.model.pool, sizeBytes)
	}
	if err != nil {
		return tensor.Tensor{}, err
	}
	return *t, nil
}

// Copy adds a copy of t, in whichever byte order it has. The tensor's data is
// t.Data followed by more, so it can be gathered from several buffers.
func (r Request) Copy(ctx context.Context, t tensor.Tensor, more ...[]byte) error {
	if _, err := r.declare(t.Name, t.DataType, t.Order, t.Shape, link.GatheredBytes(t.Data, more)); err != nil {
		return err
	}
	return r.call.inputs.Copy(ctx, r.call.model.pool, t.Data, more)
}

// Lend adds an input whose data lies in a region from [shm.OpenRegion], by
// reference. The model gets it read-only, and can read the whole region; leave the
// data unchanged until the call has ended and its response is released, since an output
// may be the same memory. Data that is small, or not aligned to its elements, is copied.
func (r Request) Lend(ctx context.Context, t tensor.Tensor, region *shm.Segment) error {
	if _, err := r.declare(t.Name, t.DataType, t.Order, t.Shape, int64(len(t.Data))); err != nil {
		return err
	}
	return r.call.inputs.Lend(ctx, r.call.model.pool, t.Data, region)
}

func (r Request) declare(name string, dataType tensor.DataType, order tensor.ByteOrder, shape []int64, sizeBytes int64) (*tensor.Tensor, error) {
	if !r.current() {
		return nil, errRequestEnded
	}
	t, err := r.call.inputs.Declare(name, dataType, order, shape, sizeBytes)
	return t, fault.With(codes.InvalidArgument, err)
}

// Want adds to the requested outputs. The response holds no others, and the
// model can skip making them. With none requested, it holds all.
func (r Request) Want(outputs ...string) {
	if r.current() {
		r.call.wanted = append(r.call.wanted, outputs...)
	}
}

// WantTiming asks an ordinary model for a [Response.Timing].
func (r Request) WantTiming() {
	if r.current() {
		r.call.flags |= link.FlagTimed
	}
}

// SetParam sets a request parameter to a bool, an integer, a float or a string.
// A request's parameters may take 64 KiB.
func (r Request) SetParam(key string, value any) error {
	if !r.current() {
		return errRequestEnded
	}
	return r.call.inputs.SetParam(key, value)
}

// SetID gives the call a name of your own, which the model can read.
func (r Request) SetID(id string) error {
	if !r.current() {
		return errRequestEnded
	}
	return r.call.inputs.SetRequestID(id)
}

// Call sends the request to an ordinary model and waits for its response. It ends
// the request even if it fails. The model sees ctx's deadline and cancellation.
// If the model has no instance, Call waits for one as [Open] does.
func (r Request) Call(ctx context.Context) (Response, error) {
	call, err := r.submit(ctx, true)
	if err != nil {
		return Response{}, err
	}
	return call.Wait()
}

// Submit is [Request.Call] without the wait for a response, and works for
// decoupled models too. ctx applies to the whole call. Submit itself waits
// while every instance has 1,024 of this handle's calls in flight.
func (r Request) Submit(ctx context.Context) (Call, error) { return r.submit(ctx, false) }

func (r Request) submit(ctx context.Context, single bool) (Call, error) {
	if !r.end() {
		return Call{}, errRequestEnded
	}
	c := r.call
	c.sentBytes = c.inputs.PayloadBytes()
	err := c.model.submit(ctx, c, single)
	c.inputs.Reset()
	c.wanted = c.wanted[:0]
	if err != nil {
		c.model.calls.Put(c)
		return Call{}, err
	}
	return c.handle(), nil
}

// Release frees a request that was not sent, and does nothing to one that was.
// Defer it after [Model.NewRequest].
func (r Request) Release() {
	if c := r.call; r.end() {
		c.inputs.Reset()
		c.wanted = c.wanted[:0]
		c.model.calls.Put(c)
	}
}
