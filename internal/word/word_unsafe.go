// Package word reads and writes the little-endian 64-bit control words of shared
// memory. Each word has one writing process.
package word

import (
	"math/bits"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/cpu"
)

// Word is 8 aligned bytes of a mapping.
type Word struct{ at *uint64 }

// At returns the word at offset, a multiple of 8, in a mapping.
func At(mapping []byte, offset int) Word {
	return Word{(*uint64)(unsafe.Pointer((*[8]byte)(mapping[offset:])))}
}

// Load is sequentially consistent.
func (w Word) Load() uint64 { return littleEndian(atomic.LoadUint64(w.at)) }

// Store is sequentially consistent.
func (w Word) Store(value uint64) { atomic.StoreUint64(w.at, littleEndian(value)) }

// Add is for counters whose writers hold a lock. A reader sees the old or the new
// value, in no particular order with other words; no barrier is paid for.
func (w Word) Add(delta int64) { *w.at = littleEndian(littleEndian(*w.at) + uint64(delta)) }

// Set is [Word.Add] for a word that is not a sum.
func (w Word) Set(value uint64) { *w.at = littleEndian(value) }

func littleEndian(value uint64) uint64 {
	if cpu.IsBigEndian {
		return bits.ReverseBytes64(value)
	}
	return value
}
