package lease

import (
	"slices"

	"github.com/tensorduct/tensorduct/shm"
)

// GiveBorrowed makes the last tensor, which has just arrived, the holder of a new buffer
// from [Debts.Borrow]. The range is within the buffer's segment. The hold stands even if this fails.
func (ts *Tensors) GiveBorrowed(b *Buffer, offset, sizeBytes int, shared bool) error {
	if b.segment.IsRegion() {
		b.loan.region = new(regionLoan)
		ts.regions = append(ts.regions, b.loan.region)
		shared = true
	}
	return ts.giveReceived(b, offset, sizeBytes, shared)
}

// GiveReturned makes the last tensor, which has just arrived, one more holder of a lease's
// buffer. The range is within the lease. The hold stands even if this fails.
func (ts *Tensors) GiveReturned(l *Lease, offset, sizeBytes int, shared bool) error {
	b := l.buffer
	if !shared {
		l.spend()
	}
	b.retain()
	// Any other holder, such as an earlier response, sees the memory too.
	return ts.giveReceived(b, offset, sizeBytes, shared || l.shared || b.seenByOthers())
}

func (ts *Tensors) giveReceived(b *Buffer, offset, sizeBytes int, shared bool) error {
	ts.give(b, offset, b.segment.Bytes()[offset:][:sizeBytes:sizeBytes], shared)
	if shared {
		return ts.Last().protect(b.segment)
	}
	return nil
}

// protect moves the entry to the mapping in which a write faults.
func (e *Entry) protect(segment *shm.Segment) error {
	mapping, err := segment.Protected()
	if err != nil {
		return err
	}
	size := len(e.Data)
	e.hold.data = mapping[e.hold.offset:][:size:size]
	e.Data, e.ReadOnly = e.hold.data, true
	return nil
}

// Refer gives the last tensor data by reference, if data lies within a lent
// tensor of source and is worth a lease. It reports whether it did.
func (ts *Tensors) Refer(data []byte, source *Tensors) bool {
	if len(data) <= InlineBytes {
		return false
	}
	h, found := source.locate(data)
	if !found || h.offset%max(ts.Last().DataType.Size(), 1) != 0 {
		return false
	}
	ts.giveAnother(h)
	return true
}

// giveAnother makes the last tensor one more holder of a range.
func (ts *Tensors) giveAnother(h hold) {
	h.buffer.retain()
	ts.give(h.buffer, h.offset, h.data, h.shared)
}

// locate returns the range of data, if data lies within one of the buffers.
func (ts *Tensors) locate(data []byte) (h hold, found bool) {
	for i := range ts.Entries {
		h = ts.Entries[i].hold
		if start, within := offsetIn(h.data, data); h.buffer != nil && within {
			h.offset, h.data = h.offset+start, data
			return h, true
		}
	}
	return hold{}, false
}

// MakeWritable replaces a received tensor with a copy, if anyone else can see the tensor.
func (ts *Tensors) MakeWritable(e *Entry) {
	h, lent := ts.locate(e.Data)
	if !e.ReadOnly && (!lent || !h.buffer.seenByOthers()) {
		return
	}
	e.Tensor, ts.refers = e.Clone(), true
	if at := ts.listedAt(e.Name); at >= 0 {
		ts.listed[at] = e.Tensor
	}
}

func (ts *Tensors) listedAt(name string) int {
	for i := range ts.listed {
		if ts.listed[i].Name == name {
			return i
		}
	}
	return -1
}

// remove releases a tensor. A user may be ranging over the list, so that slice stays as it is.
func (ts *Tensors) remove(e *Entry) {
	name := e.Name
	e.release()
	ts.Entries = slices.DeleteFunc(ts.Entries, func(other Entry) bool { return other.Name == name })
	if at := ts.listedAt(name); at >= 0 {
		ts.listed = slices.Concat(ts.listed[:at], ts.listed[at+1:])
	}
}
