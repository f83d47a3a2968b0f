package link

import "unsafe"

// offsetIn returns where part starts in whole, if it lies within it.
func offsetIn(whole, part []byte) (offset int, ok bool) {
	distance := uintptr(unsafe.Pointer(unsafe.SliceData(part))) - uintptr(unsafe.Pointer(unsafe.SliceData(whole)))
	return int(distance), len(part) <= len(whole) && distance <= uintptr(len(whole)-len(part))
}

// ReadOnlyAt returns the name of the read-only tensor at a faulting address.
func (m *Message) ReadOnlyAt(address uintptr) (name string, ok bool) {
	for _, t := range m.Tensors {
		if t.ReadOnly && address-uintptr(unsafe.Pointer(unsafe.SliceData(t.Data))) < uintptr(len(t.Data)) {
			return t.Name, true
		}
	}
	return "", false
}
