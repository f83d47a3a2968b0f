package lease

import (
	"unsafe"

	"github.com/tensorduct/tensorduct/tensor"
)

// offsetIn returns where part starts in whole, if it lies within it.
func offsetIn(whole, part []byte) (offset int, ok bool) {
	distance := uintptr(unsafe.Pointer(unsafe.SliceData(part))) - uintptr(unsafe.Pointer(unsafe.SliceData(whole)))
	return int(distance), len(part) <= len(whole) && distance <= uintptr(len(whole)-len(part))
}

// ReadOnlyAt returns the name of the read-only tensor at a faulting address.
func (ts *Tensors) ReadOnlyAt(address uintptr) (name string, ok bool) {
	for _, t := range ts.Entries {
		if t.ReadOnly && address-uintptr(unsafe.Pointer(unsafe.SliceData(t.Data))) < uintptr(len(t.Data)) {
			return t.Name, true
		}
	}
	return "", false
}

// View is [tensor.View] for a tensor that was accepted, which is known
// to be aligned and in this host's order.
func View[T tensor.Element](t *tensor.Tensor) ([]T, error) {
	if t.DataType != tensor.DataTypeOf[T]() {
		return tensor.View[T](*t)
	}
	return Elements[T](t), nil
}

// Elements is [View] for a tensor that was allocated with T's datatype.
func Elements[T tensor.Element](t *tensor.Tensor) []T {
	var element T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(t.Data))), uintptr(len(t.Data))/unsafe.Sizeof(element))
}
