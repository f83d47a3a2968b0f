package tensor

import "fmt"

// ByteOrder is the order of the bytes within each numeric element. The zero
// value means "not stated", and is valid only where order cannot matter: for
// one-byte datatypes and for [Bytes].
type ByteOrder uint8

// The byte orders. Their values are part of the shared-memory format.
const (
	LittleEndian ByteOrder = 1
	BigEndian    ByteOrder = 2
)

func (o ByteOrder) valid() bool { return o == LittleEndian || o == BigEndian }

func errOrderNotStated(d DataType) error {
	return fmt.Errorf("the byte order of its %s elements is not stated", d)
}

// String returns "little-endian" or "big-endian".
func (o ByteOrder) String() string {
	switch o {
	case LittleEndian:
		return "little-endian"
	case BigEndian:
		return "big-endian"
	}
	return fmt.Sprintf("ByteOrder(%d)", uint8(o))
}

// ConvertOrder returns t with its elements in the given order. It converts t's data
// in place, after which only the result describes it; a read-only tensor is
// converted into a copy instead. t must be valid, and ConvertOrder panics if its
// elements need an order and the given one is not stated.
func (t Tensor) ConvertOrder(order ByteOrder) Tensor {
	if width := t.DataType.Size(); width > 1 && t.Order != order {
		if !order.valid() {
			panic(fmt.Sprintf("tensor.ConvertOrder: %s is not a byte order", order))
		}
		src := t.Data
		if t.ReadOnly {
			t.Data, t.ReadOnly = alignedBytes(len(src)), false
		}
		Swap(t.Data, src, width)
	}
	t.Order = order
	return t
}
