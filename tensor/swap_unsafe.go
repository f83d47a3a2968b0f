package tensor

import "unsafe"

// overlapPartly reports whether two slices of one length share memory without
// being the same memory.
func overlapPartly(a, b []byte) bool {
	distance := uintptr(unsafe.Pointer(unsafe.SliceData(a))) - uintptr(unsafe.Pointer(unsafe.SliceData(b)))
	return distance != 0 && min(distance, -distance) < uintptr(len(a))
}
