package pool

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/lease"
	"github.com/tensorduct/tensorduct/shm"
)

// Each method here gives the last of some tensors its memory. If a method fails, that tensor
// is removed. The caller holds no lock.

// Alloc gives memory to fill in, which may hold old bytes.
func (p *Pool) Alloc(ctx context.Context, ts *lease.Tensors, sizeBytes int) error {
	if ts.FitsInline(sizeBytes) {
		ts.GiveInline(sizeBytes)
		return nil
	}
	block, err := p.heap.Alloc(sizeBytes)
	if err != nil {
		block, err = p.retry(ctx, err, sizeBytes, ts.Blocks())
	}
	if err != nil {
		err = fault.New(fault.Code(err), "tensor %q: %w", ts.Last().Name, err)
		ts.Pop()
		return err
	}
	ts.GiveBlock(block)
	return nil
}

// GatheredBytes returns the size of a payload that comes in pieces.
func GatheredBytes(first []byte, more [][]byte) int {
	size := len(first)
	for _, piece := range more {
		size += len(piece)
	}
	return size
}

// Copy gives a copy of the pieces.
func (p *Pool) Copy(ctx context.Context, ts *lease.Tensors, first []byte, more [][]byte) error {
	if err := p.Alloc(ctx, ts, GatheredBytes(first, more)); err != nil {
		return err
	}
	e := ts.Last()
	filled := copy(e.Data, first)
	for _, piece := range more {
		filled += copy(e.Data[filled:], piece)
	}
	if e.Buffer() != nil {
		p.table.AddCopied(filled)
	}
	return nil
}

// Lend gives data that lies in a client's region: by reference if the data is aligned
// and worth a lease, or else as a copy.
func (p *Pool) Lend(ctx context.Context, ts *lease.Tensors, data []byte, region *shm.Segment) error {
	t := ts.Last().Tensor
	offset, within := lease.OffsetInRegion(region, data)
	if len(data) > 0 && !within {
		ts.Pop()
		return fault.New(codes.InvalidArgument, "tensor %q does not lie in the region", t.Name)
	}
	if len(data) > lease.InlineBytes && offset%max(t.DataType.Size(), 1) == 0 {
		ts.GiveRegion(region, offset, data)
		return nil
	}
	err := shm.Guard(func() error { return p.Copy(ctx, ts, data, nil) })
	if errors.Is(err, shm.ErrFault) {
		ts.Pop()
		return fault.New(codes.InvalidArgument, "tensor %q: %w", t.Name, err)
	}
	return err
}

// Share first adds a kept tensor under a name. The tensor goes by reference if it is in shared
// memory, or else as a copy. For a reply, call is the tensors that the reply answers.
func (p *Pool) Share(ctx context.Context, ts *lease.Tensors, name string, k *lease.Kept, call *lease.Tensors) error {
	private, byReference, err := ts.Share(name, k, call)
	if err != nil || byReference {
		return err
	}
	return p.Copy(ctx, ts, private, nil)
}
