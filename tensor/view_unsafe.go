package tensor

import (
	"fmt"
	"unsafe"
)

// Element lists the Go types that stand for the fixed-size datatypes.
type Element interface {
	bool | uint8 | uint16 | uint32 | uint64 | int8 | int16 | int32 | int64 |
		Float16 | BFloat16 | float32 | float64
}

// DataTypeOf returns the datatype that T stands for.
func DataTypeOf[T Element]() DataType {
	var element T
	switch any(element).(type) {
	case bool:
		return Bool
	case uint8:
		return Uint8
	case uint16:
		return Uint16
	case uint32:
		return Uint32
	case uint64:
		return Uint64
	case int8:
		return Int8
	case int16:
		return Int16
	case int32:
		return Int32
	case int64:
		return Int64
	case Float16:
		return FP16
	case BFloat16:
		return BF16
	case float32:
		return FP32
	default:
		return FP64
	}
}

// View returns t's elements as a slice over the same memory. It fails unless t
// has T's datatype, is in [NativeOrder] and is aligned for T.
func View[T Element](t Tensor) ([]T, error) {
	var element T
	size := unsafe.Sizeof(element)
	first := unsafe.Pointer(unsafe.SliceData(t.Data))
	var err error
	switch want := DataTypeOf[T](); {
	case t.DataType != want:
		err = fmt.Errorf("datatype is %s, not %s", t.DataType, want)
	case size > 1 && !t.Order.valid():
		err = errOrderNotStated(want)
	case size > 1 && t.Order != NativeOrder:
		err = fmt.Errorf("data is %s and this host is %s: convert it with ConvertOrder", t.Order, NativeOrder)
	case uintptr(len(t.Data))%size != 0:
		err = fmt.Errorf("byte length %d is not a whole number of %s elements", len(t.Data), want)
	case len(t.Data) == 0:
		return []T{}, nil
	case uintptr(first)%size != 0:
		err = fmt.Errorf("data is not aligned to %d bytes: copy it with Clone", size)
	default:
		return unsafe.Slice((*T)(first), uintptr(len(t.Data))/size), nil
	}
	return nil, t.named(err)
}

// FromSlice returns a tensor over the memory of values. With no shape it is a
// scalar. A shape that does not fit values is reported by [Tensor.Validate],
// and by whatever sends the tensor.
func FromSlice[T Element](name string, values []T, shape ...int64) Tensor {
	dataType := DataTypeOf[T]()
	data := unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*dataType.Size())
	return Tensor{Name: name, DataType: dataType, Order: NativeOrder, Shape: shape, Data: data}
}

// alignedBytes returns zeroed memory that is aligned for every datatype.
func alignedBytes(size int) []byte {
	words := make([]uint64, (size+7)/8)
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(words))), size)
}
