package lease

import (
	"errors"
	"fmt"
	"sync"

	"github.com/tensorduct/tensorduct/shm"
)

// OffsetInRegion returns where data starts, and whether data lies within a client's region.
func OffsetInRegion(region *shm.Segment, data []byte) (offset int, within bool) {
	offset, within = offsetIn(region.Bytes(), data)
	return offset, within && region.IsRegion()
}

// GiveRegion gives the last tensor data that starts at an offset in a client's region.
func (ts *Tensors) GiveRegion(region *shm.Segment, offset int, data []byte) {
	region.Retain()
	b := ownBuffers.Get()
	b.source, b.segment = fromClient, region
	ts.give(b, offset, data, true)
}

// regionLoan lists the tensors that were kept from one input in a region, whichever
// models the input has been through since.
type regionLoan struct {
	mu   sync.Mutex
	kept []*Kept
}

// HasRegions reports whether [Tensors.Snapshot] has work to do.
func (ts *Tensors) HasRegions() bool { return ts.regions != nil }

// Snapshot copies the tensors that were kept from inputs in regions, whose owners
// may rewrite the regions once they have their answer.
func (ts *Tensors) Snapshot() (err error) {
	for _, loan := range ts.regions {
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
	ts.regions = nil
	return err
}

// snapshot leaves no data if it fails. The caller holds k.mu.
func (k *Kept) snapshot() error {
	if k.released || !k.hold.inRegion() {
		return nil
	}
	source := k.tensor
	k.tensor.Data = nil
	err := shm.Guard(func() error {
		k.tensor = source.Clone()
		return nil
	})
	k.hold.buffer.release(ordinaryHold)
	k.hold = hold{}
	if err != nil {
		return fmt.Errorf("tensor %q: %w", source.Name, err)
	}
	return nil
}
