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
	p.buffer.holders.Add(1)
	t.Shape = slices.Clone(t.Shape)
	k := &Kept{tensor: t, place: p}
	if p.inRegion() {
		m.keptRegions = append(m.keptRegions, k)
	}
	return k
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
func (m *Message) Share(ctx context.Context, pool *Pool, name string, k *Kept) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.done {
		return fault.New(codes.FailedPrecondition, "tensor %q was released", name)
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
