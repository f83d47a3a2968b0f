package tensor

import (
	"encoding/binary"
	"fmt"
	"math/bits"
)

const (
	// vectorBytes is the unit in which the assembly works.
	vectorBytes = 32
	// swapChunkBytes bounds one stay in assembly, which the runtime cannot
	// preempt, to some tens of microseconds.
	swapChunkBytes = 256 << 10
)

// Swap copies src to dst, reversing the bytes of each element of the given
// width: 2, 4 or 8. dst and src must have the same length, a multiple of width,
// and be either the same memory or disjoint; Swap panics otherwise. They need
// no alignment.
func Swap(dst, src []byte, width int) {
	switch {
	case width != 2 && width != 4 && width != 8:
		panic(fmt.Sprintf("tensor.Swap: width is %d, not 2, 4 or 8", width))
	case len(dst) != len(src):
		panic(fmt.Sprintf("tensor.Swap: dst has %d bytes and src has %d", len(dst), len(src)))
	case len(src)&(width-1) != 0:
		panic(fmt.Sprintf("tensor.Swap: length %d is not a multiple of width %d", len(src), width))
	case overlapPartly(dst, src):
		panic("tensor.Swap: dst and src overlap in part")
	}
	for hasVector && len(src) >= vectorBytes {
		size := min(len(src)&^(vectorBytes-1), swapChunkBytes)
		swapChunk(dst[:size], src[:size], width)
		dst, src = dst[size:], src[size:]
	}
	swapPortable(dst, src, width)
}

// swapChunk is never inlined, because the stack check on entry to it is where
// the runtime preempts a long Swap.
//
//go:noinline
func swapChunk(dst, src []byte, width int) { swapVector(dst, src, width) }

// swapPortable swaps two 64-bit words at a time, then what remains.
func swapPortable(dst, src []byte, width int) {
	dst = dst[:len(src)]
	native, i := binary.NativeEndian, 0
	switch width {
	case 2:
		for ; i <= len(src)-16; i += 16 {
			d, s := dst[i:i+16:i+16], src[i:i+16:i+16]
			native.PutUint64(d, swap16s(native.Uint64(s)))
			native.PutUint64(d[8:], swap16s(native.Uint64(s[8:])))
		}
	case 4:
		for ; i <= len(src)-16; i += 16 {
			d, s := dst[i:i+16:i+16], src[i:i+16:i+16]
			native.PutUint64(d, swap32s(native.Uint64(s)))
			native.PutUint64(d[8:], swap32s(native.Uint64(s[8:])))
		}
	case 8:
		for ; i <= len(src)-16; i += 16 {
			d, s := dst[i:i+16:i+16], src[i:i+16:i+16]
			native.PutUint64(d, bits.ReverseBytes64(native.Uint64(s)))
			native.PutUint64(d[8:], bits.ReverseBytes64(native.Uint64(s[8:])))
		}
	}
	for ; i < len(src); i += width {
		for low, high := i, i+width-1; low < high; low, high = low+1, high-1 {
			dst[low], dst[high] = src[high], src[low]
		}
	}
}

// swap16s reverses the bytes of each quarter of word.
func swap16s(word uint64) uint64 {
	const lowBytes = 0x00ff00ff00ff00ff
	return word&lowBytes<<8 | word>>8&lowBytes
}

// swap32s reverses the bytes of each half of word.
func swap32s(word uint64) uint64 { return bits.RotateLeft64(bits.ReverseBytes64(word), 32) }
