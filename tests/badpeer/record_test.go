package badpeer

import (
	"encoding/binary"
	"slices"
)

var le = binary.LittleEndian

const (
	kindCall, kindReply, kindCancel, kindDrain, kindRelease, kindUnmap = 1, 2, 3, 6, 7, 8

	finalResponse          = 3
	inline, lent, returned = 0, 1, 2

	typeBool, typeUint8, typeFP32, typeBytes = 1, 2, 11, 13

	extensionDeadline, extensionID, extensionParameter, extensionError = 1, 2, 3, 4
)

// record and entry hold every field as it is on the wire, right or wrong.
type record struct {
	kind, flags uint8
	arg         uint32
	id          uint64
	tensors     []entry
	extensions  []byte
}

type entry struct {
	index                         uint16
	dataType, order, place, flags uint8
	size                          uint64
	shape                         []uint64
	data                          []byte // in the record if it is inline
	lease, offset                 uint64
	segment                       uint32
}

func padded(data []byte) []byte { return append(data, make([]byte, -len(data)&7)...) }

func (r record) bytes() []byte {
	out := le.AppendUint16([]byte{r.kind, r.flags}, uint16(len(r.tensors)))
	out = le.AppendUint64(le.AppendUint32(out, r.arg), r.id)
	for _, t := range r.tensors {
		out = append(le.AppendUint16(out, t.index), t.dataType, t.order, uint8(len(t.shape)), t.place, t.flags, 0)
		out = le.AppendUint64(out, t.size)
		for _, dim := range t.shape {
			out = le.AppendUint64(out, dim)
		}
		if t.place == inline {
			out = padded(append(out, t.data...))
		} else {
			out = le.AppendUint64(le.AppendUint64(le.AppendUint64(out, t.lease), t.offset), uint64(t.segment))
		}
	}
	return append(out, r.extensions...)
}

// parse trusts the real side.
func parse(in []byte) record {
	r := record{kind: in[0], flags: in[1], arg: le.Uint32(in[4:]), id: le.Uint64(in[8:]), tensors: make([]entry, le.Uint16(in[2:]))}
	in = slices.Clone(in[16:])
	word := func() (value uint64) {
		value, in = le.Uint64(in), in[8:]
		return value
	}
	for i := range r.tensors {
		t := entry{index: le.Uint16(in), dataType: in[2], order: in[3], shape: make([]uint64, in[4]), place: in[5], flags: in[6]}
		_, t.size = word(), word()
		for d := range t.shape {
			t.shape[d] = word()
		}
		if t.place == inline {
			t.data, in = in[:t.size], in[(t.size+7)&^7:]
		} else {
			t.lease, t.offset, t.segment = word(), word(), uint32(word())
		}
		r.tensors[i] = t
	}
	r.extensions = in
	return r
}

func extension(kind uint32, body []byte) []byte {
	return padded(append(le.AppendUint32(le.AppendUint32(nil, kind), uint32(len(body))), body...))
}

func parameter(valueType uint32, key string, number uint64, text string) []byte {
	body := le.AppendUint64(le.AppendUint32(le.AppendUint32(nil, valueType), uint32(len(key))), number)
	return extension(extensionParameter, append(body, key+text...))
}

// extension returns the body of the last one of a type.
func (r record) extension(kind uint32) (body []byte) {
	for rest := r.extensions; len(rest) > 0; rest = rest[8+(le.Uint32(rest[4:])+7)&^7:] {
		if le.Uint32(rest) == kind {
			body = rest[8:][:le.Uint32(rest[4:])]
		}
	}
	return body
}
