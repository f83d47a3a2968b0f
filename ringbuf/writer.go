package ringbuf

import (
	"encoding/binary"
	"fmt"
)

// Writer is the producing end of a ring. It is for one goroutine at a time.
type Writer struct {
	ring
	reserved  uint64 // end of the last reserved frame
	published uint64 // end of the last published frame
	seenHead  uint64 // the reader's cursor, re-read only when room runs out
}

// NewWriter returns the producing end of the ring in m.
func NewWriter(m Memory) (*Writer, error) {
	r, err := newRing(m)
	if err != nil {
		return nil, err
	}
	return &Writer{ring: r}, nil
}

// MaxRecord returns the size of the largest record: half the data, less 8 bytes.
func (w *Writer) MaxRecord() int { return w.maxRecord() }

// Reserve adds a record of sizeBytes and returns its memory, which holds old
// bytes. Fill it before the next [Writer.Publish] and leave it alone after.
// It returns [ErrFull], [ErrTooLarge] or [ErrCorrupt].
func (w *Writer) Reserve(sizeBytes int) ([]byte, error) {
	frame, offset := frameSize(sizeBytes), w.reserved&(w.size-1)
	if uint(sizeBytes) > uint(w.maxRecord()) || offset+frame > w.size || w.reserved+frame-w.seenHead > w.size {
		return w.makeRoom(sizeBytes)
	}
	w.reserved += frame
	start, end := offset+frameHeader, offset+frameHeader+uint64(sizeBytes)
	binary.LittleEndian.PutUint64(w.data[offset:start:start], uint64(sizeBytes))
	return w.data[start:end:end], nil
}

// makeRoom is Reserve for a record that does not fit before the ring's end, or before the
// reader's cursor as last seen.
func (w *Writer) makeRoom(sizeBytes int) ([]byte, error) {
	if sizeBytes < 0 || sizeBytes > w.maxRecord() {
		return nil, fmt.Errorf("%w: %d bytes, the limit is %d", ErrTooLarge, sizeBytes, w.maxRecord())
	}
	frame, offset := frameSize(sizeBytes), w.reserved&(w.size-1)
	var skip uint64
	if offset+frame > w.size {
		skip = w.size - offset
	}
	if end := w.reserved + skip + frame; end-w.seenHead > w.size {
		if err := w.checkRoom(end); err != nil {
			return nil, err
		}
	}
	if skip > 0 {
		binary.LittleEndian.PutUint64(w.data[offset:], skipMark)
		w.reserved += skip
	}
	return w.Reserve(sizeBytes)
}

// Publish shows the reader every record reserved so far. It is a full memory
// barrier, so a check for a sleeping reader may follow it.
func (w *Writer) Publish() {
	likely := min(w.reserved-w.published+2*frameAlign, prefetchBytes) // what comes next is often like this
	w.published = w.reserved
	w.tail.store(w.reserved)
	prefetchWrite(&w.data[w.reserved&(w.size-1)], likely)
}

// checkRoom re-reads the reader's cursor, and fails unless the writer may now go up to end.
func (w *Writer) checkRoom(end uint64) error {
	head := w.head.load()
	if head-w.seenHead > w.published-w.seenHead || head%frameAlign != 0 {
		return fmt.Errorf("%w: head is %d, not a multiple of %d from %d to %d", ErrCorrupt, head, frameAlign, w.seenHead, w.published)
	}
	w.seenHead = head
	if end-head > w.size {
		return ErrFull
	}
	return nil
}
