package link

import (
	"github.com/tensorduct/tensorduct/internal/lease"
	"github.com/tensorduct/tensorduct/internal/wire"
)

// recordBytes returns the size of the record that carries m.
func (m *Message) recordBytes() int {
	size := wire.HeaderBytes + len(m.ExtensionBytes())
	for i := range m.Entries {
		e := &m.Entries[i]
		size += wire.TensorHeaderBytes + wire.DimensionBytes*len(e.Shape)
		if e.Buffer() != nil {
			size += wire.ReferenceBytes
		} else {
			size += wire.Align8(len(e.Data))
		}
	}
	return size
}

// parting says what becomes of a message's holds on the buffers that it lends.
type parting uint8

const (
	movingTensors  parting = iota // they become the leases
	keepingTensors                // the leases are further holders
)

// encode fills a record, and grants a lease on each buffer that it lends.
func (l *Link) encode(record []byte, h wire.Header, m *Message, how parting) {
	h.Put(record, len(m.Entries))
	at := wire.HeaderBytes
	for i := range m.Entries {
		e := &m.Entries[i]
		header := wire.PutTensor(record, at, e.Index, &e.Tensor)
		at += wire.TensorHeaderBytes + wire.DimensionBytes*len(e.Shape)
		if e.Buffer() != nil {
			if how == keepingTensors {
				another := e.Another()
				e = &another
			}
			l.encodeReference(header, wire.ReferenceAt(record, at), e, m.Serial)
			at += wire.ReferenceBytes
		} else {
			at = wire.PutPayload(record, at, e.Data)
		}
	}
	if m.HasExtensions() {
		copy(record[at:], m.ExtensionBytes())
	}
}

func (l *Link) encodeReference(header *wire.TensorHeader, reference *wire.Reference, e *lease.Entry, serial uint64) {
	b, shared := e.Buffer(), e.Shared()
	offset := uint64(e.Offset())
	if l.lent(b) {
		header.PutPlace(wire.PlaceReturned, shared)
		e.MarkReturned()
		reference.Put(b.Loan().ID, offset, 0)
		return
	}
	header.PutPlace(wire.PlaceLent, shared)
	segmentID, _ := l.announced.find(b.Segment())
	reference.Put(l.grant(e, shared, serial), offset, segmentID)
}
