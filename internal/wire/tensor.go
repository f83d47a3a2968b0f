package wire

import "github.com/tensorduct/tensorduct/tensor"

// Place says where a tensor's payload is.
type Place uint8

// The places.
const (
	PlaceInline   Place = 0 // in the record
	PlaceLent     Place = 1 // in a segment that the sender announced, under a new lease
	PlaceReturned Place = 2 // within a lease that the receiver granted
)

// Sizes of a tensor's parts in a record: a [TensorHeader], the dimensions, and then the
// payload or a [Reference].
const (
	TensorHeaderBytes = 16
	DimensionBytes    = 8
	ReferenceBytes    = 24
)

const tensorFlagShared = 1

// TensorHeader starts each tensor of a record.
type TensorHeader [TensorHeaderBytes]byte

// The functions here take a record and an offset in it, since a slice of a fixed length costs a
// third of the instructions of an open one.

// TensorAt returns the header that is at an offset of a record.
func TensorAt(record []byte, at int) *TensorHeader {
	return (*TensorHeader)(record[at : at+TensorHeaderBytes : at+TensorHeaderBytes])
}

func wordAt(record []byte, at int) []byte { return record[at : at+8 : at+8] }

// PutTensor writes the header and the dimensions of t, whose position in the model's list is
// index. The header is that of an inline tensor.
func PutTensor(record []byte, at, index int, t *tensor.Tensor) *TensorHeader {
	h := TensorAt(record, at)
	le.PutUint64(h[:], uint64(index)|uint64(t.DataType)<<16|uint64(t.Order)<<24|uint64(len(t.Shape))<<32)
	le.PutUint64(h[8:], uint64(len(t.Data)))
	for i, dim := range t.Shape {
		le.PutUint64(wordAt(record, at+TensorHeaderBytes+i*DimensionBytes), uint64(dim))
	}
	return h
}

// PutPlace follows [PutTensor] for a tensor that is not inline.
func (h *TensorHeader) PutPlace(place Place, shared bool) {
	h[5] = uint8(place)
	if shared {
		h[6] = tensorFlagShared
	}
}

// Index returns the tensor's position in the model's list.
func (h *TensorHeader) Index() int { return int(le.Uint16(h[:])) }

// DataType may return a value that is not valid.
func (h *TensorHeader) DataType() tensor.DataType { return tensor.DataType(h[2]) }

// Order may return a value that is not valid.
func (h *TensorHeader) Order() tensor.ByteOrder { return tensor.ByteOrder(h[3]) }

// Rank returns the number of dimensions that follow.
func (h *TensorHeader) Rank() int { return int(h[4]) }

// Place may return a value that is not valid.
func (h *TensorHeader) Place() Place { return Place(h[5]) }

// Shared reports whether someone else can see the payload too.
func (h *TensorHeader) Shared() bool { return h[6]&tensorFlagShared != 0 }

// SizeBytes returns the stated length of the payload.
func (h *TensorHeader) SizeBytes() uint64 { return le.Uint64(h[8:]) }

// ParseShape fills shape from the dimensions at an offset of a record.
func ParseShape(shape tensor.Shape, record []byte, at int) {
	for i := range shape {
		shape[i] = int64(le.Uint64(wordAt(record, at+i*DimensionBytes)))
	}
}

// PutPayload writes an inline payload with its padding, and returns the offset that follows.
func PutPayload(record []byte, at int, payload []byte) (end int) {
	end = at + Align8(len(payload))
	if len(payload)%8 != 0 {
		le.PutUint64(wordAt(record, end-8), 0)
	}
	copy(record[at:end], payload)
	return end
}

// Reference names a payload that is not inline.
type Reference [ReferenceBytes]byte

// ReferenceAt returns the reference that is at an offset of a record.
func ReferenceAt(record []byte, at int) *Reference {
	return (*Reference)(record[at : at+ReferenceBytes : at+ReferenceBytes])
}

// Put fills the reference. segment is zero for a returned tensor.
func (r *Reference) Put(lease, offset uint64, segment uint32) {
	le.PutUint64(r[:], lease)
	le.PutUint64(r[8:], offset)
	le.PutUint64(r[16:], uint64(segment))
}

// Lease returns the id of the lease that the payload lies in.
func (r *Reference) Lease() uint64 { return le.Uint64(r[:]) }

// Offset returns where the payload starts in its segment.
func (r *Reference) Offset() uint64 { return le.Uint64(r[8:]) }

// Segment returns the id of a lent payload's segment.
func (r *Reference) Segment() uint32 { return le.Uint32(r[16:]) }
