package link

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/shm"
)

// AcceptRegions is for a stub's end, before [Poller.Add]. A backend takes no
// region, so that no stub can make it fault.
func (l *Link) AcceptRegions() { l.acceptsRegions = true }

func (l *Link) openRegion(message []byte, file *os.File) (*shm.Segment, error) {
	if !l.acceptsRegions || len(message) < 16 {
		return nil, errors.Join(errors.New("it is a region, which only a stub takes, and only with a size"), file.Close())
	}
	return shm.OpenRegion(file, int(le.Uint64(message[8:])), shm.ReadOnly)
}

func (p *place) inRegion() bool { return p.buffer != nil && p.buffer.segment.IsRegion() }

// Lend gives the last tensor data that lies in a region: by reference if it is aligned
// and worth a lease, or else as a copy. If it fails, the tensor is removed.
func (m *Message) Lend(ctx context.Context, pool *Pool, data []byte, region *shm.Segment) error {
	t := m.Tensors[len(m.Tensors)-1]
	offset, ok := offsetIn(region.Bytes(), data)
	if len(data) > 0 && (!ok || !region.IsRegion()) {
		m.pop()
		return fault.New(codes.InvalidArgument, "tensor %q does not lie in the region", t.Name)
	}
	if len(data) <= inlineBytes || offset%max(t.DataType.Size(), 1) != 0 {
		err := shm.Guard(func() error { return m.Copy(ctx, pool, data, nil) })
		if errors.Is(err, shm.ErrFault) {
			m.pop()
			return fault.New(codes.InvalidArgument, "tensor %q: %w", t.Name, err)
		}
		return err
	}
	region.Retain()
	b := buffers.Get()
	*b = buffer{segment: region}
	m.hold(place{buffer: b, offset: offset, data: data, shared: true})
	return nil
}

// regionLoan lists the tensors that were kept from one input in a region, whichever
// models it has been through since.
type regionLoan struct {
	mu   sync.Mutex
	kept []*Kept
}

// Snapshot copies the tensors that were kept from m's inputs in regions, whose owners
// may rewrite them once they have their answer.
func (m *Message) Snapshot() (err error) {
	for _, loan := range m.regions {
		loan.mu.Lock()
		kept := loan.kept
		loan.kept = nil
		loan.mu.Unlock()
		for _, k := range kept {
			k.mu.Lock()
			err = errors.Join(err, k.snapshot())
			k.mu.Unlock()
		}
	}
	m.regions = nil
	return err
}

// snapshot leaves no data if it fails. The caller holds k.mu.
func (k *Kept) snapshot() error {
	if k.done || !k.place.inRegion() {
		return nil
	}
	source := k.tensor
	k.tensor.Data = nil
	err := shm.Guard(func() error {
		k.tensor = source.Clone()
		return nil
	})
	k.place.buffer.release(false)
	if k.place = (place{}); err != nil {
		return fmt.Errorf("tensor %q: %w", source.Name, err)
	}
	return nil
}
