package tensor

import "slices"

// Swap copies src to dst, reversing the bytes of each element of the given
// width: 2, 4 or 8. dst and src must have the same length, a multiple of width,
// and be either the same memory or disjoint.
func Swap(dst, src []byte, width int) {
	copy(dst, src)
	for element := range slices.Chunk(dst, width) {
		slices.Reverse(element)
	}
}
