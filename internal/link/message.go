package link

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/shm"
	"github.com/tensorduct/tensorduct/tensor"
)

const (
	// A payload up to inlineBytes rides in the record, which is quicker than a
	// lease, until a message has inlineTotalBytes of them.
	inlineBytes      = 512
	inlineTotalBytes = 16 << 10
)

// Message is the tensors and extensions of one call or reply, being built or
// received. It holds their memory until [Message.Reset], and is meant for reuse:
// a warm one does not allocate. It is for one goroutine at a time.
type Message struct {
	Tensors []tensor.Tensor
	// Serial orders a stub's replies by the arrival of their calls. Reset keeps it.
	Serial uint64
	// places is by tensor, until a user is handed Tensors and may have sorted it.
	places []place

	extensions []byte
	dims       []int64 // behind the shapes
	private    []byte  // behind inline payloads
	inline     int     // bytes of them

	regions []*regionLoan
}

// place is where a tensor's payload is.
type place struct {
	index  int     // in the model's list
	buffer *buffer // nil if the payload is in private memory; the rest then means nothing
	offset int     // in the buffer's segment
	data   []byte
	shared bool
}

// Reset releases the tensors and empties the message.
func (m *Message) Reset() {
	if m.regions != nil {
		_ = m.Snapshot() // a tensor that it fails on has no data
	}
	for i := range m.places {
		if b := m.places[i].buffer; b != nil {
			b.release(false)
		}
	}
	for i := range m.Tensors {
		m.Tensors[i].Data = nil // it may be a copy, which a message that waits for reuse must not pin
	}
	m.Tensors, m.places = m.Tensors[:0], m.places[:0]
	m.extensions, m.dims, m.private, m.inline = m.extensions[:0], m.dims[:0], m.private[:0], 0
}

// PayloadBytes returns the size of all the tensors together.
func (m *Message) PayloadBytes() (total int) {
	for i := range m.Tensors {
		total += len(m.Tensors[i].Data)
	}
	return total
}

// Index returns a tensor's position in the model's list.
func (m *Message) Index(i int) int { return m.places[i].index }

// SetIndex sets a tensor's position in the model's list. Sending needs it.
func (m *Message) SetIndex(i, index int) { m.places[i].index = index }

// Find returns the position in Tensors of the one with a name, or -1.
func (m *Message) Find(name string) int {
	last := len(name) - 1 // where names such as "input0" and "input1" differ, which saves a call
	for i := range m.Tensors {
		if other := m.Tensors[i].Name; len(other) == len(name) && (last < 0 || other[last] == name[last]) && other == name {
			return i
		}
	}
	return -1
}

// push adds a tensor with rank dimensions. Its name, datatype, order and dimensions
// are the caller's to set, and then its data.
func (m *Message) push(rank int) (*tensor.Tensor, *place) {
	n, start := len(m.Tensors), len(m.dims)
	if n == cap(m.Tensors) || start+rank > cap(m.dims) {
		m.grow(rank)
	}
	m.Tensors, m.places, m.dims = m.Tensors[:n+1], m.places[:n+1], m.dims[:start+rank]
	t, p := &m.Tensors[n], &m.places[n]
	t.Shape, t.ReadOnly = m.dims[start:start+rank:start+rank], false
	p.buffer, p.shared = nil, false
	return t, p
}

// grow makes room for one more tensor. Earlier shapes keep the arrays that they have.
func (m *Message) grow(rank int) {
	m.Tensors, m.dims = slices.Grow(m.Tensors, 1), slices.Grow(m.dims, rank)
	m.places = slices.Grow(m.places, cap(m.Tensors)-len(m.places))
}

// pop removes and releases the last tensor.
func (m *Message) pop() {
	n := len(m.Tensors) - 1
	if b := m.places[n].buffer; b != nil {
		b.release(false)
	}
	m.Tensors, m.places = m.Tensors[:n], m.places[:n]
}

// scratch returns private memory, aligned to 8, that lasts until Reset.
func (m *Message) scratch(sizeBytes int) []byte {
	start, padded := len(m.private), align8(sizeBytes)
	if cap(m.private)-start < padded {
		m.private, start = make([]byte, 0, max(2*cap(m.private), padded, 256)), 0
	}
	m.private = m.private[:start+padded]
	return m.private[start : start+sizeBytes : start+sizeBytes]
}

// Declare adds a tensor that has no memory yet, after checking that it can be
// sizeBytes long. Before the message is sent, [Message.Alloc], [Message.Copy] or
// [Message.Refer] must follow. The result lasts until the next Declare.
func (m *Message) Declare(name string, dataType tensor.DataType, order tensor.ByteOrder, shape []int64, sizeBytes int64) (*tensor.Tensor, error) {
	t, _ := m.push(len(shape))
	t.Name, t.DataType, t.Order, t.Data = name, dataType, order, nil
	copy(t.Shape, shape)
	if err := t.ValidateLength(sizeBytes); err != nil {
		m.pop()
		return nil, err
	}
	return t, nil
}

// DeclareFixed is [Message.Declare] for a tensor in this host's order whose size
// follows from its shape.
func (m *Message) DeclareFixed(name string, dataType tensor.DataType, shape []int64) (t *tensor.Tensor, sizeBytes int64, err error) {
	if sizeBytes, err = tensor.Shape(shape).SizeBytes(dataType); err != nil {
		return nil, 0, fmt.Errorf("tensor %q: %w", name, err)
	}
	t, _ = m.push(len(shape))
	t.Name, t.DataType, t.Order = name, dataType, tensor.NativeOrder
	for i, dim := range shape { //nolint:staticcheck // quicker than copy for so few
		t.Shape[i] = dim
	}
	return t, sizeBytes, nil
}

// Alloc gives the last tensor memory to fill in. If it fails, the tensor is removed.
func (m *Message) Alloc(ctx context.Context, pool *Pool, sizeBytes int64) error {
	n := len(m.Tensors) - 1
	t, p := &m.Tensors[n], &m.places[n]
	if size := int(sizeBytes); size <= inlineBytes && m.inline+size <= inlineTotalBytes {
		// Messages serve one peer after another, so old bytes must not travel.
		t.Data = m.scratch(size)
		clear(t.Data)
		m.inline += size
		return nil
	}
	block, err := pool.heap.Alloc(int(sizeBytes))
	if err != nil {
		if block, err = pool.retry(ctx, err, int(sizeBytes), m.blocks()); err != nil {
			err = fault.New(fault.Code(err), "tensor %q: %w", t.Name, err)
			m.pop()
			return err
		}
	}
	p.buffer, p.offset, p.data = ownBuffer(block), block.Offset(), block.Bytes()
	t.Data = p.data
	return nil
}

// blocks returns the heap blocks that m alone holds.
func (m *Message) blocks() (blocks []*shm.Block) {
	for _, p := range m.places {
		if p.buffer != nil && p.buffer.block != nil && p.buffer.holders.Load() == 1 {
			blocks = append(blocks, p.buffer.block)
		}
	}
	return blocks
}

// GatheredBytes returns the size of a payload that comes in pieces.
func GatheredBytes(first []byte, more [][]byte) int64 {
	size := len(first)
	for _, piece := range more {
		size += len(piece)
	}
	return int64(size)
}

// Copy gives the last tensor a copy of the pieces. If it fails, the tensor is removed.
func (m *Message) Copy(ctx context.Context, pool *Pool, first []byte, more [][]byte) error {
	if err := m.Alloc(ctx, pool, GatheredBytes(first, more)); err != nil {
		return err
	}
	n := len(m.Tensors) - 1
	data := m.Tensors[n].Data
	filled := copy(data, first)
	for _, piece := range more {
		filled += copy(data[filled:], piece)
	}
	if m.places[n].buffer != nil {
		pool.Table.AddCopied(filled)
	}
	return nil
}

// Refer gives the last tensor data by reference, if data lies within a lent
// tensor of source and is worth a lease. It reports whether it did.
func (m *Message) Refer(data []byte, source *Message) bool {
	if len(data) <= inlineBytes {
		return false
	}
	p, ok := source.locate(data)
	if ok = ok && p.offset%max(m.Tensors[len(m.Tensors)-1].DataType.Size(), 1) == 0; ok {
		m.hold(p)
	}
	return ok
}

// locate returns the place of data, if it lies within one of m's buffers.
func (m *Message) locate(data []byte) (place, bool) {
	for _, p := range m.places {
		if start, ok := offsetIn(p.data, data); p.buffer != nil && ok {
			p.offset, p.data = p.offset+start, data
			return p, true
		}
	}
	return place{}, false
}

// Writable reports whether a received tensor may be written to, because nobody else can see it.
func (m *Message) Writable(i int) bool {
	t := &m.Tensors[i]
	if t.ReadOnly {
		return false
	}
	p, lent := m.locate(t.Data)
	return !lent || !p.buffer.seenByOthers()
}

// hold makes the last tensor one more holder of a place's buffer.
func (m *Message) hold(p place) {
	n := len(m.Tensors) - 1
	p.buffer.holders.Add(1)
	p.index = m.places[n].index
	m.places[n], m.Tensors[n].Data = p, p.data
}

// Accept validates a received tensor and converts it to this host's byte order.
func (m *Message) Accept(i int) error {
	// For a number in this host's order, its length is all that Validate would check.
	if t := &m.Tensors[i]; t.Order == tensor.NativeOrder && t.DataType > tensor.Bool && t.DataType != tensor.Bytes {
		if size, err := t.Shape.SizeBytes(t.DataType); err == nil && size == int64(len(t.Data)) {
			return nil
		}
	}
	t, p := &m.Tensors[i], &m.places[i]
	if !p.inRegion() {
		return validateAndConvert(t, p)
	}
	err := shm.Guard(func() error { return validateAndConvert(t, p) })
	if errors.Is(err, shm.ErrFault) {
		err = fmt.Errorf("tensor %q: %w", t.Name, err)
	}
	return err
}

func validateAndConvert(t *tensor.Tensor, p *place) error {
	if err := t.Validate(); err != nil {
		return err
	}
	if t.Order != tensor.NativeOrder {
		if *t = t.ConvertOrder(tensor.NativeOrder); p.shared && !t.ReadOnly {
			p.buffer.release(false) // it was converted into a copy
			*p = place{index: p.index}
		}
	}
	return nil
}
