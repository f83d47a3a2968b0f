package ringbuf

import (
	"errors"
	"fmt"
)

const (
	frameAlign  = 64 // a cache line, so that the two ends never work on the same one
	frameHeader = 8
	skipMark    = 0xFFFFFFFF
	cursorSpace = 128 // two cache lines, which processors fetch as a pair

	prefetchBytes = 16 * frameAlign // about as many misses as a core keeps in flight

	minDataBytes = 2 * frameAlign
	maxDataBytes = 1 << 30
)

// Errors of the two ends. Test for them with [errors.Is].
var (
	// ErrFull means that the record will fit once the reader has caught up.
	ErrFull = errors.New("ring is full")
	// ErrEmpty means that no record is published yet.
	ErrEmpty = errors.New("ring is empty")
	// ErrTooLarge means that the record can never fit.
	ErrTooLarge = errors.New("record is too large for the ring")
	// ErrCorrupt means that the other end broke the format. Discard the ring.
	ErrCorrupt = errors.New("ring is corrupt")
)

// Memory says where the parts of a ring are. Both cursors must be zero before
// either end is used. Each end is made once for a ring.
type Memory struct {
	// Data holds the records. The writer writes it. Its size is a power of two
	// from 128 bytes to 1 GiB.
	Data []byte
	// Tail is the writer's cursor and Head the reader's: 8 bytes each, aligned
	// to 8, and best on cache lines of their own.
	Tail, Head []byte
}

// Size returns the bytes that [Split] needs for a ring with dataBytes of data.
func Size(dataBytes int) int { return 2*cursorSpace + dataBytes }

// Split lays a ring out in one buffer of [Size] bytes.
func Split(buffer []byte) Memory {
	if len(buffer) < Size(0) {
		return Memory{}
	}
	return Memory{Tail: buffer[:8], Head: buffer[cursorSpace:][:8], Data: buffer[2*cursorSpace:]}
}

// ring is what the two ends have in common.
type ring struct {
	data       []byte
	size       uint64
	tail, head cursor
}

func newRing(m Memory) (ring, error) {
	size := len(m.Data)
	if size < minDataBytes || size > maxDataBytes || size&(size-1) != 0 {
		return ring{}, fmt.Errorf("ring data is %d bytes, not a power of two from %d to %d", size, minDataBytes, maxDataBytes)
	}
	tail, tailOK := newCursor(m.Tail)
	head, headOK := newCursor(m.Head)
	if !tailOK || !headOK {
		return ring{}, errors.New("ring cursors must be 8 bytes each, aligned to 8")
	}
	return ring{data: m.Data, size: uint64(size), tail: tail, head: head}, nil
}

// maxRecord is half the data less the header: such a frame fits an empty ring
// wherever the cursors stand, either before the end or after a skip.
func (r *ring) maxRecord() int { return len(r.data)/2 - frameHeader }

func frameSize(recordBytes int) uint64 {
	return (uint64(recordBytes) + frameHeader + frameAlign - 1) &^ (frameAlign - 1)
}
