package ringbuf

import (
	"encoding/binary"
	"fmt"
)

// Reader is the consuming end of a ring. It is for one goroutine at a time.
type Reader struct {
	ring
	read     uint64 // end of the last frame returned
	seenTail uint64 // the writer's cursor, re-read only when records run out
}

// NewReader returns the consuming end of the ring in m.
func NewReader(m Memory) (*Reader, error) {
	r, err := newRing(m)
	if err != nil {
		return nil, err
	}
	return &Reader{ring: r}, nil
}

// Ready reports whether [Reader.Next] has something to return. It is the
// cheapest way to poll.
func (r *Reader) Ready() bool { return r.read != r.seenTail || r.tail.load() != r.read }

// Next returns the next record in place. It is valid until [Reader.Release].
// A faulty writer can still change it, so copy a field before checking it.
// It returns [ErrEmpty] or [ErrCorrupt].
func (r *Reader) Next() ([]byte, error) {
	if r.read == r.seenTail {
		tail := r.tail.load()
		if tail == r.read {
			return nil, ErrEmpty
		}
		if tail-r.read > r.size || tail%frameAlign != 0 {
			return nil, r.errTail(tail)
		}
		r.seenTail = tail
		prefetchRead(&r.data[r.read&(r.size-1)], min(tail-r.read, prefetchBytes))
	}
	offset := r.read & (r.size - 1)
	length := uint64(binary.LittleEndian.Uint32(r.data[offset : offset+4 : offset+4]))
	frame, room := frameSize(int(length)), min(r.seenTail-r.read, r.size-offset)
	if length > uint64(r.maxRecord()) || frame > room {
		return r.skipOrFail(length, room)
	}
	r.read += frame
	start := offset + frameHeader
	return r.data[start : start+length : start+length], nil
}

// skipOrFail is Next for a frame whose length no record can have in the room that is published.
func (r *Reader) skipOrFail(length, room uint64) ([]byte, error) {
	if length == skipMark && room < r.seenTail-r.read {
		r.read += room
		return r.Next()
	}
	return nil, fmt.Errorf("%w: record at %d states %d bytes, with %d published and a limit of %d",
		ErrCorrupt, r.read, length, room, r.maxRecord())
}

func (r *Reader) errTail(tail uint64) error {
	return fmt.Errorf("%w: tail is %d, with %d read of a %d-byte ring", ErrCorrupt, tail, r.read, r.size)
}

// Release gives the writer back the room of every record returned so far. It is
// a full memory barrier, so a check for a waiting writer may follow it.
func (r *Reader) Release() { r.head.store(r.read) }
