package link

import (
	"github.com/tensorduct/tensorduct/internal/wire"
	"github.com/tensorduct/tensorduct/shm"
	"github.com/tensorduct/tensorduct/tensor"
)

// Body is the part of a received record after its header. It is valid during
// [Handler.Receive].
type Body struct {
	bytes   []byte
	tensors int
}

// Decode fills an empty message, naming its tensors from specs. It checks what
// keeps this process's memory safe; [lease.Entry.Accept] checks the rest. Even after
// an error, m must be reset.
func (l *Link) Decode(m *Message, body Body, specs []tensor.Spec) error {
	if body.tensors > len(specs) {
		return wire.Violation("a record has %d tensors, the model declares %d", body.tensors, len(specs))
	}
	// The copy is what gets checked, and it frees the ring however long m is kept.
	record, at := m.Scratch(len(body.bytes)), 0
	copy(record, body.bytes)
	for range body.tensors {
		if len(record)-at < wire.TensorHeaderBytes {
			return errShortHeader()
		}
		header := wire.TensorAt(record, at)
		index, shapeAt := header.Index(), at+wire.TensorHeaderBytes
		at = shapeAt + wire.DimensionBytes*header.Rank()
		if at > len(record) {
			return errShortHeader()
		} else if index >= len(specs) {
			return wire.Violation("tensor number %d, of the %d that the model declares", index, len(specs))
		}
		e := m.Push(header.Rank())
		e.Index, e.Name, e.DataType, e.Order = index, specs[index].Name, header.DataType(), header.Order()
		wire.ParseShape(e.Shape, record, shapeAt)
		place, size, left := header.Place(), header.SizeBytes(), len(record)-at
		switch {
		case place == wire.PlaceInline && size <= uint64(left):
			end := at + int(size)
			e.Data, at = record[at:end:end], wire.Align8(end)
		case (place == wire.PlaceLent || place == wire.PlaceReturned) && left >= wire.ReferenceBytes:
			if err := l.decodeReference(m, header, wire.ReferenceAt(record, at)); err != nil {
				return err
			}
			at += wire.ReferenceBytes
		default:
			return wire.Violation("tensor %q has place %d and %d bytes, with %d left in the record", e.Name, place, size, left)
		}
	}
	if at == len(record) {
		return nil
	}
	return m.ParseExtensions(record[at:])
}

func errShortHeader() error { return wire.Violation("a record ends within a tensor header") }

// decodeReference gives m's last tensor the memory that a reference names.
func (l *Link) decodeReference(m *Message, header *wire.TensorHeader, reference *wire.Reference) error {
	if header.Place() == wire.PlaceReturned {
		return l.decodeReturned(m, header, reference)
	}
	if l.lastUsed.id != reference.Segment() || l.lastUsed.segment == nil {
		segment, err := l.findSegment(reference.Segment())
		if err != nil {
			return err
		}
		l.lastUsed = numberedSegment{reference.Segment(), segment}
	}
	segment, start := l.lastUsed.segment, shm.HeaderSize
	if segment.IsRegion() {
		start = 0
	}
	offset, size, end := reference.Offset(), header.SizeBytes(), len(segment.Bytes())
	if !inRange(header.DataType(), offset, size, start, end) {
		return errRange(m.Last().Name, offset, size, start, end)
	}
	return m.GiveBorrowed(l.borrow(segment, reference.Lease(), int(size)), int(offset), int(size), header.Shared())
}

func (l *Link) decodeReturned(m *Message, header *wire.TensorHeader, reference *wire.Reference) error {
	granted, err := l.leases.Find(reference.Lease())
	if err != nil {
		return err
	}
	offset, size, start, end := reference.Offset(), header.SizeBytes(), granted.Offset, granted.Offset+granted.SizeBytes
	if !inRange(header.DataType(), offset, size, start, end) {
		return errRange(m.Last().Name, offset, size, start, end)
	}
	return m.GiveReturned(granted, int(offset), int(size), header.Shared())
}

// inRange reports whether a payload is aligned, and lies from start to end.
func inRange(dataType tensor.DataType, offset, size uint64, start, end int) bool {
	aligned := offset&uint64(max(dataType.Size(), 1)-1) == 0 // every size is a power of two
	return aligned && offset >= uint64(start) && offset <= uint64(end) && size <= uint64(end)-offset
}

func errRange(name string, offset, size uint64, start, end int) error {
	return wire.Violation("tensor %q has %d bytes at offset %d, which is unaligned or outside %d to %d", name, size, offset, start, end)
}
