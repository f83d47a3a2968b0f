package ringbuf

import (
	"math/bits"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/cpu"
)

// cursor is a little-endian word with sequentially consistent loads and stores.
type cursor struct{ word *atomic.Uint64 }

func newCursor(memory []byte) (cursor, bool) {
	first := unsafe.Pointer(unsafe.SliceData(memory))
	if len(memory) != 8 || uintptr(first)%8 != 0 {
		return cursor{}, false
	}
	return cursor{(*atomic.Uint64)(first)}, true
}

func (c cursor) load() uint64       { return littleEndian(c.word.Load()) }
func (c cursor) store(value uint64) { c.word.Store(littleEndian(value)) }

func littleEndian(value uint64) uint64 {
	if cpu.IsBigEndian {
		return bits.ReverseBytes64(value)
	}
	return value
}
