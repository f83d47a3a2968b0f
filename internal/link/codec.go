package link

import (
	"github.com/tensorduct/tensorduct/shm"
	"github.com/tensorduct/tensorduct/tensor"
)

// Where a tensor's payload is.
const (
	placeInline   = 0 // in the record
	placeLent     = 1 // in a segment that the sender announced, under a new lease
	placeReturned = 2 // within a lease that the receiver granted
)

const (
	tensorFlagShared  = 1
	tensorHeaderBytes = 16
	referenceBytes    = 24
)

// recordBytes returns the size of the record that carries m.
func (m *Message) recordBytes() int {
	size := headerBytes + len(m.extensions)
	for i := range m.places {
		size += tensorHeaderBytes + 8*len(m.Tensors[i].Shape)
		if m.places[i].buffer != nil {
			size += referenceBytes
		} else {
			size += align8(len(m.Tensors[i].Data))
		}
	}
	return size
}

// encode fills a record, and turns m's hold on each buffer that it lends into a lease.
func (l *Link) encode(record []byte, h Header, m *Message) {
	h.encode(record, len(m.Tensors))
	rest := record[headerBytes:]
	for i := range m.Tensors {
		rest = l.encodeTensor(rest, &m.Tensors[i], &m.places[i], m.Serial)
	}
	if len(m.extensions) > 0 {
		copy(rest, m.extensions)
	}
}

func (l *Link) encodeTensor(out []byte, t *tensor.Tensor, p *place, serial uint64) (rest []byte) {
	header := (*[tensorHeaderBytes]byte)(out)
	le.PutUint64(header[:], uint64(p.index)|uint64(t.DataType)<<16|uint64(t.Order)<<24|uint64(len(t.Shape))<<32)
	le.PutUint64(header[8:], uint64(len(t.Data)))
	at := tensorHeaderBytes
	for _, dim := range t.Shape {
		le.PutUint64(out[at:at+8], uint64(dim))
		at += 8
	}
	if p.buffer != nil {
		header[5], header[6] = l.encodeReference(out[at:], p, serial)
		return out[at+referenceBytes:]
	}
	end := at + align8(len(t.Data))
	if len(t.Data)%8 != 0 {
		le.PutUint64(out[end-8:], 0) // the padding
	}
	rest = out[end:]
	copy(out[at:end], t.Data)
	return rest
}

func (l *Link) encodeReference(out []byte, p *place, serial uint64) (place, flags uint8) {
	b := p.buffer
	shared := p.shared || b.seenByOthers()
	if shared {
		flags = tensorFlagShared
	}
	id, segment, place := b.lease, uint32(0), uint8(placeReturned)
	if b.lender == l {
		b.returned.Store(true)
	} else {
		id = l.leases.add(lease{buffer: b, offset: p.offset, sizeBytes: len(p.data), shared: shared, hold: 1, serial: serial})
		segment, place, p.buffer = l.announced[b.segment].id, placeLent, nil
		l.row.LentBytes.Add(int64(len(p.data)))
		l.leasesChanged()
	}
	le.PutUint64(out, id)
	le.PutUint64(out[8:], uint64(p.offset))
	le.PutUint64(out[16:], uint64(segment))
	return place, flags
}

// Body is the part of a received record after its header. It is valid during
// [Handler.Receive].
type Body struct {
	link    *Link
	bytes   []byte
	tensors int
}

// Decode fills an empty message, naming its tensors from specs. It checks what
// keeps this process's memory safe; [Message.Accept] checks the rest. Even after
// an error, m must be reset.
func (b Body) Decode(m *Message, specs []tensor.Spec) (err error) {
	// The copy is what gets checked, and it frees the ring however long m is kept.
	rest := m.scratch(len(b.bytes))
	copy(rest, b.bytes)
	if b.tensors > len(specs) {
		return Violation("a record has %d tensors, the model declares %d", b.tensors, len(specs))
	}
	for range b.tensors {
		if rest, err = b.link.decodeTensor(m, rest, specs); err != nil {
			return err
		}
	}
	if len(rest) == 0 {
		return nil
	}
	m.extensions = append(m.extensions, rest...)
	return checkExtensions(m.extensions)
}

func (l *Link) decodeTensor(m *Message, in []byte, specs []tensor.Spec) (rest []byte, err error) {
	if len(in) < tensorHeaderBytes || len(in) < tensorHeaderBytes+8*int(in[4]) {
		return nil, Violation("a record ends within a tensor header")
	}
	index, rank, where, size := int(le.Uint16(in)), int(in[4]), in[5], le.Uint64(in[8:])
	if index >= len(specs) {
		return nil, Violation("tensor number %d, of the %d that the model declares", index, len(specs))
	}
	t, p := m.push(rank)
	t.Name, t.DataType, t.Order = specs[index].Name, tensor.DataType(in[2]), tensor.ByteOrder(in[3])
	p.index, rest = index, in[tensorHeaderBytes:]
	for i := range t.Shape {
		t.Shape[i], rest = int64(le.Uint64(rest)), rest[8:]
	}
	switch {
	case where == placeInline && size <= uint64(len(rest)):
		t.Data = rest[:size:size]
		return rest[align8(int(size)):], nil
	case (where == placeLent || where == placeReturned) && len(rest) >= referenceBytes:
		p.shared = in[6]&tensorFlagShared != 0
		if err := l.decodeReference(t, p, where, size, rest); err != nil {
			return nil, err
		}
		if where == placeLent && p.inRegion() {
			p.buffer.loan = new(regionLoan)
			m.regions = append(m.regions, p.buffer.loan)
		}
		return rest[referenceBytes:], nil
	}
	return nil, Violation("tensor %q has place %d and %d bytes, with %d left in the record", t.Name, where, size, len(rest))
}

func (l *Link) decodeReference(t *tensor.Tensor, p *place, where uint8, size uint64, in []byte) error {
	id, offset := le.Uint64(in), le.Uint64(in[8:])
	within := func(start, end int) error {
		if offset < uint64(start) || offset > uint64(end) || size > uint64(end)-offset || offset%uint64(max(t.DataType.Size(), 1)) != 0 {
			return Violation("tensor %q has %d bytes at offset %d, which is unaligned or outside %d to %d", t.Name, size, offset, start, end)
		}
		return nil
	}
	if where == placeLent {
		segment, err := l.segment(le.Uint32(in[16:]))
		if err == nil && segment.IsRegion() {
			p.shared, err = true, within(0, len(segment.Bytes()))
		} else if err == nil {
			err = within(shm.HeaderSize, len(segment.Bytes()))
		}
		if err != nil {
			return err
		}
		p.buffer = l.borrow(segment, id, int(size))
	} else {
		// Only this goroutine ends leases, so the buffer stays held after the unlock.
		l.tx.Lock()
		lease, err := l.leases.find(id)
		if err == nil && !p.shared && lease.hold == 1 {
			l.leases.slots[uint32(id)].hold = spentHold
			lease.buffer.holders.Add(spentHold - 1)
		}
		l.tx.Unlock()
		if err == nil {
			err = within(lease.offset, lease.offset+lease.sizeBytes)
		}
		if err != nil {
			return err
		}
		// Any other holder, such as an earlier response, sees it too.
		p.buffer = lease.buffer
		p.buffer.holders.Add(1)
		p.shared = p.shared || lease.shared || p.buffer.seenByOthers()
	}
	mapping := p.buffer.segment.Bytes()
	if p.shared {
		var err error
		if mapping, err = p.buffer.segment.Protected(); err != nil {
			return err
		}
	}
	p.offset, p.data = int(offset), mapping[offset:][:size:size]
	t.Data, t.ReadOnly = p.data, p.shared
	return nil
}
