package lease

import (
	"slices"
	"sync"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/tensor"
)

// Kept is a tensor that outlives its message, until Release. It is safe for concurrent use.
type Kept struct {
	mu       sync.Mutex
	tensor   tensor.Tensor
	hold     hold
	released bool
}

// Keep returns one more holder of a tensor.
func (ts *Tensors) Keep(e *Entry) *Kept {
	t := e.Tensor
	h, lent := ts.locate(t.Data)
	if !lent {
		return &Kept{tensor: t.Clone()}
	}
	t.Shape = slices.Clone(t.Shape)
	return keep(t, h)
}

func keep(t tensor.Tensor, h hold) *Kept {
	k := &Kept{tensor: t, hold: h}
	if h.buffer == nil {
		return k
	}
	h.buffer.retain()
	if loan := h.buffer.loan.region; loan != nil {
		loan.mu.Lock()
		loan.kept = append(loan.kept, k)
		loan.mu.Unlock()
	}
	return k
}

// Take is [Tensors.Keep], and removes the tensor.
func (ts *Tensors) Take(e *Entry) *Kept {
	k := ts.Keep(e)
	ts.remove(e)
	return k
}

// Reshaped returns another hold on the tensor, under a shape that has as many elements.
func (k *Kept) Reshaped(shape tensor.Shape) *Kept {
	k.mu.Lock()
	defer k.mu.Unlock()
	t := k.tensor
	t.Shape = shape
	return keep(t, k.hold)
}

// Describe returns the tensor's datatype and shape, with no look at its data.
func (k *Kept) Describe() (tensor.DataType, tensor.Shape) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.tensor.DataType, k.tensor.Shape
}

// Tensor returns the tensor, which has no data after Release. A tensor in a client's
// region is copied first, and has no data if the client has truncated the region.
func (k *Kept) Tensor() tensor.Tensor {
	k.mu.Lock()
	defer k.mu.Unlock()
	_ = k.snapshot()
	return k.tensor
}

// Release does nothing the second time.
func (k *Kept) Release() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !k.released && k.hold.buffer != nil {
		k.hold.buffer.release(ordinaryHold)
	}
	k.released, k.tensor.Data = true, nil
}

// Share adds a kept tensor under a name. A tensor in shared memory goes by reference. For any
// other, Share returns the data, and the new tensor has no memory yet. For a reply, call is the
// tensors that the reply answers.
func (ts *Tensors) Share(name string, k *Kept, call *Tensors) (private []byte, byReference bool, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.released {
		return nil, false, fault.New(codes.FailedPrecondition, "tensor %q was released", name)
	}
	// A region goes back only to the call that lent it.
	if call != nil && k.hold.inRegion() && !slices.Contains(call.regions, k.hold.buffer.loan.region) {
		if err := k.snapshot(); err != nil {
			return nil, false, fault.With(codes.InvalidArgument, err)
		}
	}
	t := k.tensor
	if _, err := ts.Declare(name, t.DataType, t.Order, t.Shape, int64(len(t.Data))); err != nil {
		return nil, false, fault.With(codes.InvalidArgument, err)
	}
	if k.hold.buffer == nil {
		return t.Data, false, nil
	}
	ts.giveAnother(k.hold)
	return nil, true, nil
}
