package lease

import (
	"fmt"
	"slices"
	"sync"

	"github.com/tensorduct/tensorduct/internal/wire"
	"github.com/tensorduct/tensorduct/shm"
	"github.com/tensorduct/tensorduct/tensor"
)

const (
	// InlineBytes is the size up to which a payload rides in its record, which is quicker than a lease.
	InlineBytes = 512
	// inlineTotalBytes is the most that one message's payloads take of its record.
	inlineTotalBytes = 16 << 10
)

// Tensors is the tensors of one call or reply, being built or received. It holds their
// memory until [Tensors.Reset], and is meant for reuse: a warm one does not allocate. It is
// for one goroutine at a time.
type Tensors struct {
	Entries []Entry

	dims        []int64 // behind the shapes
	private     []byte  // behind inline payloads
	inlineBytes int
	refers      bool            // to something that Reset must let go of: a buffer or a copy
	listed      []tensor.Tensor // what List gave a user, or empty
	listing     sync.Mutex      // lets several readers call List
	regions     []*regionLoan
}

// Reset releases the tensors, and leaves none.
func (ts *Tensors) Reset() {
	if ts.refers {
		ts.releaseAll()
	}
	ts.Entries, ts.dims, ts.private, ts.inlineBytes = ts.Entries[:0], ts.dims[:0], ts.private[:0], 0
}

func (ts *Tensors) releaseAll() {
	if ts.regions != nil {
		_ = ts.Snapshot() // a tensor that it fails on has no data
	}
	for i := range ts.Entries {
		ts.Entries[i].release()
		ts.Entries[i].lease = 0
		ts.Entries[i].Data = nil // it may be a copy, which a message that waits for reuse must not pin
	}
	if len(ts.listed) > 0 {
		clear(ts.listed)
		ts.listed = ts.listed[:0]
	}
	ts.refers = false
}

// Wipe follows Reset when the tensors turn to another peer, which must not be sent old bytes.
func (ts *Tensors) Wipe() { clear(ts.private[:cap(ts.private)]) }

// AllInline reports true only if no tensor has a buffer.
func (ts *Tensors) AllInline() bool { return !ts.refers }

// PayloadBytes returns the size of all the tensors together.
func (ts *Tensors) PayloadBytes() (total int) {
	for i := range ts.Entries {
		total += len(ts.Entries[i].Data)
	}
	return total
}

// Find returns the tensor with a name, or nil.
func (ts *Tensors) Find(name string) *Entry {
	last := len(name) - 1 // where names such as "input0" and "input1" differ, which saves a call
	for i := range ts.Entries {
		e := &ts.Entries[i]
		if len(e.Name) == len(name) && (last < 0 || e.Name[last] == name[last]) && e.Name == name {
			return e
		}
	}
	return nil
}

// Last returns the tensor that was added last.
func (ts *Tensors) Last() *Entry { return &ts.Entries[len(ts.Entries)-1] }

// List returns the tensors in a slice that a user may sort, and that lasts until Reset.
// Like Find and Keep, it may be called by several goroutines at once.
func (ts *Tensors) List() []tensor.Tensor {
	ts.listing.Lock()
	defer ts.listing.Unlock()
	if len(ts.listed) == 0 {
		for i := range ts.Entries {
			ts.listed = append(ts.listed, ts.Entries[i].Tensor)
		}
		ts.refers = true
	}
	return slices.Clip(ts.listed)
}

// Push adds a tensor with rank dimensions. Its name, datatype, order and dimensions
// are the caller's to set, and then its data. The result lasts until the next Push.
func (ts *Tensors) Push(rank int) *Entry {
	n, start := len(ts.Entries), len(ts.dims)
	if n == cap(ts.Entries) || start+rank > cap(ts.dims) {
		ts.grow(rank)
	}
	ts.Entries, ts.dims = ts.Entries[:n+1], ts.dims[:start+rank]
	e := &ts.Entries[n]
	e.Shape, e.ReadOnly = ts.dims[start:start+rank:start+rank], false
	return e
}

// grow makes room for one more tensor. Earlier shapes keep the arrays that they have.
func (ts *Tensors) grow(rank int) {
	ts.Entries, ts.dims = slices.Grow(ts.Entries, 1), slices.Grow(ts.dims, rank)
}

// Pop removes and releases the last tensor.
func (ts *Tensors) Pop() {
	ts.Last().release()
	ts.Entries = ts.Entries[:len(ts.Entries)-1]
}

// Scratch returns private memory, aligned to 8, that lasts until Reset. It holds old bytes.
func (ts *Tensors) Scratch(sizeBytes int) []byte {
	start, padded := len(ts.private), wire.Align8(sizeBytes)
	if cap(ts.private)-start < padded {
		ts.private, start = make([]byte, 0, max(2*cap(ts.private), padded, 256)), 0
	}
	ts.private = ts.private[:start+padded]
	return ts.private[start : start+sizeBytes : start+sizeBytes]
}

// Declare adds a tensor that has no memory yet, after checking that it can be sizeBytes long.
func (ts *Tensors) Declare(name string, dataType tensor.DataType, order tensor.ByteOrder, shape []int64, sizeBytes int64) (*Entry, error) {
	e := ts.Push(len(shape))
	e.Name, e.DataType, e.Order, e.Data = name, dataType, order, nil
	copy(e.Shape, shape)
	if err := e.ValidateLength(sizeBytes); err != nil {
		ts.Pop()
		return nil, err
	}
	return e, nil
}

// AddFixed adds a tensor in this host's order whose size follows from its shape. A small tensor
// gets its memory at once. For any other, missingBytes is the size of the block that it needs.
func (ts *Tensors) AddFixed(name string, dataType tensor.DataType, shape []int64) (e *Entry, missingBytes int, err error) {
	size, ok := usualSize(dataType, shape)
	if !ok {
		unusual, err := tensor.Shape(shape).SizeBytes(dataType)
		if err != nil {
			return nil, 0, fmt.Errorf("tensor %q: %w", name, err)
		}
		size = int(unusual)
	}
	e = ts.Push(len(shape))
	e.Name, e.DataType, e.Order = name, dataType, tensor.NativeOrder
	for i, dim := range shape { //nolint:staticcheck // quicker than copy for so few
		e.Shape[i] = dim
	}
	if !ts.FitsInline(size) {
		return e, size, nil
	}
	ts.inlineBytes += size
	e.Data = ts.Scratch(size)
	return e, 0, nil
}

// FitsInline reports whether one more payload of a size may ride in the record.
func (ts *Tensors) FitsInline(sizeBytes int) bool {
	return sizeBytes <= InlineBytes && ts.inlineBytes+sizeBytes <= inlineTotalBytes
}

// GiveInline gives the last tensor private memory. The size must fit inline.
func (ts *Tensors) GiveInline(sizeBytes int) {
	ts.inlineBytes += sizeBytes
	ts.Last().Data = ts.Scratch(sizeBytes)
}

// GiveBlock makes the last tensor the one holder of a new block.
func (ts *Tensors) GiveBlock(block *shm.Block) {
	b := ownBuffers.Get()
	b.source, b.segment, b.block = fromHeap, block.Segment(), block
	ts.give(b, block.Offset(), block.Bytes(), false)
}

// give passes one of a buffer's holds to the last tensor.
func (ts *Tensors) give(b *Buffer, offset int, data []byte, shared bool) {
	e := ts.Last()
	e.hold.buffer, e.hold.offset, e.hold.data, e.hold.shared = b, offset, data, shared
	e.Data, ts.refers = data, true
}

// Blocks returns the heap blocks that these tensors alone hold.
func (ts *Tensors) Blocks() (blocks []*shm.Block) {
	for i := range ts.Entries {
		if b := ts.Entries[i].hold.buffer; b != nil && b.source == fromHeap && b.others.Load() == 0 {
			blocks = append(blocks, b.block)
		}
	}
	return blocks
}
