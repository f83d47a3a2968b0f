package backend

import (
	"context"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/lease"
	"github.com/tensorduct/tensorduct/internal/link"
	"github.com/tensorduct/tensorduct/internal/pool"
	"github.com/tensorduct/tensorduct/internal/wire"
	"github.com/tensorduct/tensorduct/shm"
	"github.com/tensorduct/tensorduct/tensor"
)

var errRequestEnded = fault.New(codes.FailedPrecondition, "the request was already sent or released")

// request is the state behind a Request. It is reused.
type request struct {
	model      *Model
	generation atomic.Uint64 // advances when the Request ends
	inputs     link.Message
	wanted     []string
	flags      uint8
	origin     *pool.Origin  // the running call that makes this request, if any
	begunAt    time.Duration // zero unless the time to fill the request is measured
}

// recycle makes every copy of the Request stale.
func (r *request) recycle() {
	r.generation.Add(1)
	r.reuse()
}

func (r *request) reuse() {
	r.inputs.Reset()
	r.wanted, r.flags, r.origin, r.begunAt = r.wanted[:0], 0, nil, 0
	r.model.requests.Put(r)
}

// Request is a call being put together. It ends with [Request.Call],
// [Request.Submit] or [Request.Release], and is for one goroutine at a time.
//
// Names, and datatypes and shapes that the model does not take, are reported by
// the call. A method that fails leaves the request as it was.
type Request struct {
	request    *request
	generation uint64
}

func (r Request) current() bool {
	return r.request != nil && r.request.generation.Load() == r.generation
}

// NewRequest returns an empty request. Make a request when you are about to fill and send it:
// a model that is asleep starts to wake now.
func (m *Model) NewRequest() Request {
	r := m.requests.Get()
	r.model = m
	if poller := m.endpoint.Poller; !poller.Ticking() && poller.Spins() {
		m.foretell(r)
	}
	return Request{r, r.generation.Load()}
}

// Alloc adds an input and returns its memory, in shared memory, for you to fill.
// That memory may hold old bytes. No shape makes a scalar. If the budget is used
// up, Alloc waits for room, or with the context of a stub's call, overdraws the budget.
func Alloc[T tensor.Element](ctx context.Context, r Request, name string, shape ...int64) ([]T, error) {
	t, err := r.allocFixed(ctx, name, tensor.DataTypeOf[T](), shape)
	if err != nil {
		return nil, err
	}
	return lease.Elements[T](t), nil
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
	inputs := &r.request.inputs.Tensors
	e, missingBytes, err := inputs.AddFixed(name, dataType, shape)
	if err != nil {
		return nil, fault.With(codes.InvalidArgument, err)
	}
	if missingBytes > 0 {
		err = r.request.model.pool.Alloc(ctx, inputs, missingBytes)
	}
	return &e.Tensor, err
}

// AllocBytes is [Request.Alloc] for a BYTES tensor, whose size, length prefixes
// included, must be stated.
func (r Request) AllocBytes(ctx context.Context, name string, sizeBytes int64, shape ...int64) (tensor.Tensor, error) {
	t, err := r.declare(name, tensor.Bytes, tensor.NativeOrder, shape, sizeBytes)
	if err == nil {
		err = r.request.model.pool.Alloc(ctx, &r.request.inputs.Tensors, int(sizeBytes))
	}
	if err != nil {
		return tensor.Tensor{}, err
	}
	return *t, nil
}

// Copy adds a copy of t, in whichever byte order it has. The tensor's data is
// t.Data followed by more, so it can be gathered from several buffers.
func (r Request) Copy(ctx context.Context, t tensor.Tensor, more ...[]byte) error {
	if _, err := r.declare(t.Name, t.DataType, t.Order, t.Shape, int64(pool.GatheredBytes(t.Data, more))); err != nil {
		return err
	}
	return r.request.model.pool.Copy(ctx, &r.request.inputs.Tensors, t.Data, more)
}

// Lend adds an input whose data lies in a region from [shm.OpenRegion], by
// reference. The model gets it read-only, and can read the whole region; leave the
// data unchanged until the call has ended and its response is released, since an output
// may be the same memory. Data that is small, or not aligned to its elements, is copied.
func (r Request) Lend(ctx context.Context, t tensor.Tensor, region *shm.Segment) error {
	if _, err := r.declare(t.Name, t.DataType, t.Order, t.Shape, int64(len(t.Data))); err != nil {
		return err
	}
	return r.request.model.pool.Lend(ctx, &r.request.inputs.Tensors, t.Data, region)
}

func (r Request) declare(name string, dataType tensor.DataType, order tensor.ByteOrder, shape []int64, sizeBytes int64) (*tensor.Tensor, error) {
	if !r.current() {
		return nil, errRequestEnded
	}
	e, err := r.request.inputs.Declare(name, dataType, order, shape, sizeBytes)
	if err != nil {
		return nil, fault.With(codes.InvalidArgument, err)
	}
	return &e.Tensor, nil
}

// Want adds to the requested outputs. The response holds no others, and the
// model can skip making them. With none requested, it holds all.
func (r Request) Want(outputs ...string) {
	if r.current() {
		r.request.wanted = append(r.request.wanted, outputs...)
	}
}

// WantTiming asks an ordinary model for a [Response.Timing].
func (r Request) WantTiming() {
	if r.current() {
		r.request.flags |= wire.FlagTimed
	}
}

// SetParam sets a request parameter to a bool, an integer, a float or a string.
// A request's parameters may take 64 KiB.
func (r Request) SetParam(key string, value any) error {
	if !r.current() {
		return errRequestEnded
	}
	return r.request.inputs.SetParam(key, value)
}

// SetID gives the call a name of your own, which the model can read.
func (r Request) SetID(id string) error {
	if !r.current() {
		return errRequestEnded
	}
	return r.request.inputs.SetRequestID(id)
}

// Release frees a request that was not sent, and does nothing to one that was.
// Defer it after [Model.NewRequest].
func (r Request) Release() {
	if r.current() && r.request.generation.CompareAndSwap(r.generation, r.generation+1) {
		r.request.reuse()
	}
}
