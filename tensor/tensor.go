package tensor

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
)

// Tensor is a named array in row-major order with no padding.
//
// A Tensor is a view: copying the struct shares Shape and Data. Whoever hands
// one out says how long those two live; [Tensor.Clone] makes one that lasts.
type Tensor struct {
	Name     string
	DataType DataType
	Order    ByteOrder
	// ReadOnly says that others can see Data too, so it must not be written.
	// In shared memory a write faults.
	ReadOnly bool
	Shape    Shape
	// Data holds the elements. Its length is the tensor's byte length, which
	// is checked against the shape and never derived from it.
	Data []byte
}

// Validate checks that the datatype, byte order, shape and data agree. It reads
// the data of [Bool] and [Bytes] tensors only. The error names the tensor.
func (t Tensor) Validate() error {
	err := t.checkLength(int64(len(t.Data)))
	switch {
	case err != nil:
	case t.DataType == Bytes:
		err = t.eachString(func(int, int) error { return nil })
	case t.DataType == Bool:
		err = checkBools(t.Data)
	}
	return t.named(err)
}

// ValidateLength is the part of [Tensor.Validate] that needs no data: it checks
// that the tensor could be sizeBytes long. Use it before reserving memory.
func (t Tensor) ValidateLength(sizeBytes int64) error {
	return t.named(t.checkLength(sizeBytes))
}

// Clone returns a writable copy that shares no memory with t.
func (t Tensor) Clone() Tensor {
	data := alignedBytes(len(t.Data))
	copy(data, t.Data)
	t.Data, t.Shape, t.ReadOnly = data, slices.Clone(t.Shape), false
	return t
}

func (t *Tensor) checkLength(sizeBytes int64) error {
	if !t.DataType.Valid() {
		return fmt.Errorf("%d is not a datatype", uint8(t.DataType))
	}
	if t.DataType == Bytes {
		return checkStringsLength(t.Shape, sizeBytes)
	}
	if t.DataType.Size() > 1 && !t.Order.valid() {
		return errOrderNotStated(t.DataType)
	}
	want, err := t.Shape.SizeBytes(t.DataType)
	if err == nil && sizeBytes != want && len(t.Shape) == 0 {
		err = fmt.Errorf("byte length is %d, but %s [] takes %d: no shape means a scalar", sizeBytes, t.DataType, want)
	} else if err == nil && sizeBytes != want {
		err = fmt.Errorf("byte length is %d, but %s %s takes %d", sizeBytes, t.DataType, t.Shape.String(), want)
	}
	return err
}

// named puts the tensor's name before err, unless err is nil.
func (t *Tensor) named(err error) error {
	if err == nil || t.Name == "" {
		return err
	}
	// Handing t.Name itself to fmt would move every caller's Shape and Data to the heap.
	return fmt.Errorf("tensor %s: %w", strconv.Quote(t.Name), err)
}

// checkBools refuses bytes other than 0 and 1, which are no valid Go bool.
func checkBools(data []byte) error {
	const highBits = 0xfefefefefefefefe
	start := 0
	for start+8 <= len(data) && binary.NativeEndian.Uint64(data[start:])&highBits == 0 {
		start += 8
	}
	for i := start; i < len(data); i++ {
		if data[i] > 1 {
			return fmt.Errorf("BOOL element %d is %d, not 0 or 1", i, data[i])
		}
	}
	return nil
}
