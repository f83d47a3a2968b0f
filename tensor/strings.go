package tensor

import (
	"encoding/binary"
	"fmt"
	"math"
)

// prefixBytes is the size of the length before each BYTES element.
const prefixBytes = 4

// FromStrings encodes elements as a [Bytes] tensor in new memory. With no shape
// it is a scalar.
func FromStrings[S ~string | ~[]byte](name string, elements []S, shape ...int64) (Tensor, error) {
	t := Tensor{Name: name, DataType: Bytes, Order: NativeOrder, Shape: shape}
	size := 0
	for i, element := range elements {
		if uint64(len(element)) > math.MaxUint32 {
			return Tensor{}, t.named(fmt.Errorf("BYTES element %d has %d bytes, the limit is %d",
				i, len(element), uint32(math.MaxUint32)))
		}
		size += prefixBytes + len(element)
	}
	count, err := t.Shape.Elements()
	if err == nil && count != int64(len(elements)) {
		err = fmt.Errorf("%d elements given, but shape %s has %d", len(elements), t.Shape, count)
	}
	if err != nil {
		return Tensor{}, t.named(err)
	}
	t.Data = make([]byte, 0, size)
	for _, element := range elements {
		t.Data = appendString(t.Data, element)
	}
	return t, nil
}

func appendString[S ~string | ~[]byte](data []byte, element S) []byte {
	return append(binary.LittleEndian.AppendUint32(data, uint32(len(element))), element...)
}

// Strings decodes a [Bytes] tensor. Elements of type string are copies; those
// of type []byte are views that live as long as t's data.
func Strings[S ~string | ~[]byte](t Tensor) ([]S, error) {
	if t.DataType != Bytes {
		return nil, t.named(fmt.Errorf("datatype is %s, not BYTES", t.DataType))
	}
	if err := t.ValidateLength(int64(len(t.Data))); err != nil {
		return nil, err
	}
	count, _ := t.Shape.Elements()
	elements := make([]S, 0, count)
	err := t.eachString(func(start, end int) error {
		elements = append(elements, S(t.Data[start:end:end]))
		return nil
	})
	if err != nil {
		return nil, t.named(err)
	}
	return elements, nil
}

func checkStringsLength(shape Shape, sizeBytes int64) error {
	count, err := shape.Elements()
	if err != nil {
		return err
	}
	if count == 0 && !shape.spans(8) {
		return fmt.Errorf("BYTES shape %s overflows a 64-bit byte length", shape.String())
	}
	if sizeBytes < 0 || count > sizeBytes/prefixBytes {
		return fmt.Errorf("byte length is %d, too short for the %d BYTES elements of shape %s",
			sizeBytes, count, shape.String())
	}
	if most, fits := multiply(count, prefixBytes+math.MaxUint32); fits && sizeBytes > most {
		return fmt.Errorf("byte length is %d, too long for the %d BYTES elements of shape %s",
			sizeBytes, count, shape.String())
	}
	return nil
}

// eachString walks the elements of a BYTES tensor until visit fails. It reads
// each prefix once, so it stays in bounds even while another process changes the
// data. visit gets offsets into Data, as a slice would move t's memory to the heap.
func (t *Tensor) eachString(visit func(start, end int) error) error {
	count, err := t.Shape.Elements()
	if err != nil {
		return err
	}
	rest := t.Data
	for i := range count {
		if len(rest) < prefixBytes {
			return fmt.Errorf("BYTES data ends after %d of the %d elements of shape %s", i, count, t.Shape.String())
		}
		size := binary.LittleEndian.Uint32(rest)
		rest = rest[prefixBytes:]
		if uint64(size) > uint64(len(rest)) {
			return fmt.Errorf("BYTES element %d states a length of %d, but only %d bytes remain", i, size, len(rest))
		}
		start := len(t.Data) - len(rest)
		if err := visit(start, start+int(size)); err != nil {
			return err
		}
		rest = rest[size:]
	}
	if len(rest) > 0 {
		return fmt.Errorf("%d bytes are left over after the %d BYTES elements of shape %s",
			len(rest), count, t.Shape.String())
	}
	return nil
}
