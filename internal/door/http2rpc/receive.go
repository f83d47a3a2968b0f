package http2rpc

import (
	"io"
	"sync"
)

// Fill reads until the parts are full, and lets the client send that much beyond its window.
// If the client's data ends first, the error is [io.EOF], with the count of the bytes that came.
func (st *Stream) Fill(parts ...[]byte) (n int, err error) {
	s := st.session
	s.mu.Lock()
	defer s.mu.Unlock()
	room := st.wanted[:0]
	st.wanted = append(room, parts...)
	room = st.wanted
	for st.queue.sizeBytes > 0 && st.wants() {
		st.queue.drop(st.fill(st.queue.front()))
	}
	if st.grantCredit() {
		s.flush()
	}
	for st.wants() && st.ended == nil && !st.inputEnded {
		st.readable.Wait()
	}
	missing := sizeOf(st.wanted)
	clear(room)
	st.wanted = room[:0]
	switch {
	case st.ended != nil:
		err = st.ended
	case missing > 0:
		err = io.EOF
	}
	return sizeOf(parts) - missing, err
}

// deliver is for the reader. It takes the lock.
func (st *Stream) deliver(data []byte) {
	st.session.mu.Lock()
	defer st.session.mu.Unlock()
	if st.ended != nil {
		return
	}
	st.credit -= len(data)
	if st.wants() {
		data = data[st.fill(data):]
		if !st.wants() {
			st.readable.Signal()
		}
	}
	st.queue.add(data)
}

// What follows needs the lock.

// wants reports whether the handler waits for more bytes.
func (st *Stream) wants() bool {
	for len(st.wanted) > 0 && len(st.wanted[0]) == 0 {
		st.wanted = st.wanted[1:]
	}
	return len(st.wanted) > 0
}

// fill copies data into the handler's memory, and returns how much fitted.
func (st *Stream) fill(data []byte) (n int) {
	for n < len(data) && st.wants() {
		copied := copy(st.wanted[0], data[n:])
		st.wanted[0] = st.wanted[0][copied:]
		n += copied
	}
	return n
}

func (st *Stream) endInput() {
	st.inputEnded = true
	st.readable.Signal()
}

// grantCredit lets the client be a window ahead of what the handler has asked for. It does so
// in steps that are worth a frame, and reports whether it has added a frame to the outbox.
func (st *Stream) grantCredit() bool {
	if st.inputEnded || st.ended != nil {
		return false
	}
	window := st.session.server.config.WindowBytes
	due := window + sizeOf(st.wanted) - st.queue.sizeBytes - st.credit
	if due < window/4 {
		return false
	}
	st.credit += due
	_ = st.session.writer.WriteWindowUpdate(st.id, uint32(due)) // the outbox takes any frame
	return true
}

// queue is bytes in order, in chunks that all streams share.
type queue struct {
	chunks    []*chunk
	first     int // in the first chunk
	sizeBytes int
}

const chunkBytes = 16 << 10

type chunk [chunkBytes]byte

var chunks = sync.Pool{New: func() any { return new(chunk) }}

func (q *queue) add(data []byte) {
	for len(data) > 0 {
		end := q.first + q.sizeBytes
		if end == len(q.chunks)*chunkBytes {
			q.chunks = append(q.chunks, chunks.Get().(*chunk))
		}
		copied := copy(q.chunks[end/chunkBytes][end%chunkBytes:], data)
		data, q.sizeBytes = data[copied:], q.sizeBytes+copied
	}
}

// front returns the oldest bytes of a queue that is not empty.
func (q *queue) front() []byte { return q.chunks[0][q.first:min(q.first+q.sizeBytes, chunkBytes)] }

// drop removes some of the bytes that front has returned.
func (q *queue) drop(count int) {
	q.first, q.sizeBytes = q.first+count, q.sizeBytes-count
	if q.first == chunkBytes || q.sizeBytes == 0 {
		chunks.Put(q.chunks[0])
		q.chunks[0] = nil
		q.chunks, q.first = q.chunks[1:], 0
	}
}

func (q *queue) clear() {
	for q.sizeBytes > 0 {
		q.drop(len(q.front()))
	}
}
