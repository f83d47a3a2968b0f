package link

import (
	"context"
	"slices"
	"sync"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/tensor"
)

// Kept is a tensor that outlives its message, until Release. It is safe for
// concurrent use. Both public APIs export it, with all its exported methods.
type Kept struct {
	mu     sync.Mutex
	tensor tensor.Tensor
	place  place
	done   bool
}

// Keep becomes one more holder of a tensor. It finds the buffer by address, since
// users are handed Tensors and may have sorted it.
func (m *Message) Keep(i int) *Kept {
	t := m.Tensors[i]
	p, ok := m.locate(t.Data)
	if !ok {
		return &Kept{tensor: t.Clone()}
	}
	t.Shape = slices.Clone(t.Shape)
	return keep(t, p)
}

func keep(t tensor.Tensor, p place) *Kept {
	k := &Kept{tensor: t, place: p}
	if p.buffer == nil {
		return k
	}
	p.buffer.holders.Add(1)
	if loan := p.buffer.loan; loan != nil {
		loan.mu.Lock()
		loan.kept = append(loan.kept, k)
		loan.mu.Unlock()
	}
	return k
}

// Take is [Message.Keep], and removes the tensor, whose position in the model's list is
// index, from m. A user may be ranging over Tensors, so that slice stays as it is.
func (m *Message) Take(i, index int) *Kept {
	k := m.Keep(i)
	others := make([]tensor.Tensor, 0, cap(m.Tensors))
	m.Tensors = append(append(others, m.Tensors[:i]...), m.Tensors[i+1:]...)
	at := slices.IndexFunc(m.places, func(p place) bool { return p.index == index })
	if b := m.places[at].buffer; b != nil {
		b.release(false)
	}
	m.places = slices.Delete(m.places, at, at+1)
	return k
}

// Rebatched returns another hold on a tensor, with a leading dimension of 1 added or
// dropped if that gives it a rank.
func Rebatched(k *Kept, rank int) *Kept {
	k.mu.Lock()
	defer k.mu.Unlock()
	t := k.tensor
	if len(t.Shape) == rank-1 {
		t.Shape = append(tensor.Shape{1}, t.Shape...)
	} else if len(t.Shape) == rank+1 && t.Shape[0] == 1 {
		t.Shape = t.Shape[1:]
	}
	return keep(t, k.place)
}

// Describe returns a kept tensor's datatype and shape, with no look at its data.
func Describe(k *Kept) (tensor.DataType, tensor.Shape) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.tensor.DataType, k.tensor.Shape
}

// Tensor returns the tensor, which has no data after Release. One in a client's
// region is copied first, and has no data if the client has truncated that.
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
	if !k.done && k.place.buffer != nil {
		k.place.buffer.release(false)
	}
	k.done, k.tensor.Data = true, nil
}

// Share adds a kept tensor under a name: by reference, if it is in shared memory.
// For a reply, call is the message that it answers.
func (m *Message) Share(ctx context.Context, pool *Pool, name string, k *Kept, call *Message) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.done {
		return fault.New(codes.FailedPrecondition, "tensor %q was released", name)
	}
	// A region goes back only to the call that lent it.
	if call != nil && k.place.inRegion() && !slices.Contains(call.regions, k.place.buffer.loan) {
		if err := k.snapshot(); err != nil {
			return fault.With(codes.InvalidArgument, err)
		}
	}
	t := k.tensor
	if _, err := m.Declare(name, t.DataType, t.Order, t.Shape, int64(len(t.Data))); err != nil {
		return fault.With(codes.InvalidArgument, err)
	}
	if k.place.buffer == nil {
		return m.Copy(ctx, pool, t.Data, nil)
	}
	m.hold(k.place)
	return nil
}
