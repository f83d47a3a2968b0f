package lease

import (
	"errors"
	"fmt"

	"github.com/tensorduct/tensorduct/shm"
	"github.com/tensorduct/tensorduct/tensor"
)

// Entry is one of a message's [Tensors], with its hold on the memory of the payload.
type Entry struct {
	tensor.Tensor
	// Index is the tensor's position in the model's list. Sending needs it.
	Index int
	hold  hold
	lease uint64 // that the hold has become, or 0
}

// hold is one holder's range of a buffer.
type hold struct {
	buffer *Buffer // nil if the payload is in private memory; the rest then means nothing
	offset int     // in the buffer's segment
	data   []byte
	shared bool // the range came read-only
}

func (h *hold) inRegion() bool { return h.buffer != nil && h.buffer.segment.IsRegion() }

// Buffer returns nil if the payload is in private memory.
func (e *Entry) Buffer() *Buffer { return e.hold.buffer }

// Offset returns where the payload starts in its buffer's segment.
func (e *Entry) Offset() int { return e.hold.offset }

// Shared reports whether whoever gets the entry's buffer must not write to the payload.
func (e *Entry) Shared() bool { return e.hold.shared || e.hold.buffer.seenByOthers() }

// Another returns one more holder of the entry's buffer.
func (e *Entry) Another() Entry {
	e.hold.buffer.retain()
	return *e
}

// MarkReturned notes that the entry's borrowed buffer is being shown to its lender.
func (e *Entry) MarkReturned() { e.hold.buffer.returned.Store(true) }

// LetGo ends the entry's hold on a borrowed buffer. If the hold was the last, LetGo returns
// the buffer, and the caller does the work of [Lender.Repay].
func (e *Entry) LetGo() *Buffer {
	b := e.hold.buffer
	e.hold.buffer = nil
	if b.letGo(ordinaryHold) {
		return b
	}
	return nil
}

func (e *Entry) release() {
	if b := e.hold.buffer; b != nil {
		e.hold.buffer = nil
		b.release(ordinaryHold)
	}
}

// Accept validates a received tensor and converts it to this host's byte order.
func (e *Entry) Accept() error {
	// For a number in this host's order, its length is all that Validate would check.
	if e.Order == tensor.NativeOrder && e.DataType > tensor.Bool && e.DataType != tensor.Bytes {
		if size, ok := usualSize(e.DataType, e.Shape); ok && size == len(e.Data) {
			return nil
		}
	}
	return e.acceptUnusual()
}

func (e *Entry) acceptUnusual() error {
	if !e.hold.inRegion() {
		return e.validateAndConvert()
	}
	err := shm.Guard(e.validateAndConvert)
	if errors.Is(err, shm.ErrFault) {
		err = fmt.Errorf("tensor %q: %w", e.Name, err)
	}
	return err
}

func (e *Entry) validateAndConvert() error {
	if err := e.Validate(); err != nil {
		return err
	}
	if e.Order == tensor.NativeOrder {
		return nil
	}
	wasReadOnly := e.ReadOnly
	e.Tensor = e.ConvertOrder(tensor.NativeOrder)
	if wasReadOnly && !e.ReadOnly {
		e.release() // the tensor was converted into a copy
	}
	return nil
}

// usualSize is [tensor.Shape.SizeBytes] for a tensor that is not empty and under 2 GiB. Every
// call asks this several times, and this function is small enough to be inlined.
func usualSize(dataType tensor.DataType, shape []int64) (sizeBytes int, ok bool) {
	size := uint64(dataType.Size())
	seen := size // every bit of every factor
	for _, dim := range shape {
		size *= uint64(dim)
		seen |= size | uint64(dim)
	}
	return int(size), size > 0 && seen < 1<<31 && len(shape) <= tensor.MaxRank
}
