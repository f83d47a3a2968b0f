package http2rpc

import (
	"bytes"
	"sync"
)

const (
	// Streams wait while a connection has fullBytes to write, and the reader while it has mostBacklogBytes.
	fullBytes        = 64 << 10
	mostBacklogBytes = 1 << 20
)

// outbox is the frames that a connection has yet to write. Its session's lock guards it.
//
// No handler ever waits for the socket itself, so a call can be ended, and its memory freed,
// while the client reads nothing. What the socket does not take at once is copied, and left to
// a goroutine that lasts until the outbox is empty.
type outbox struct {
	pending      *bytes.Buffer // nil if there is nothing
	writingBytes int           // that go before pending; while there are any, only their writer writes
}

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// Write adds bytes to the outbox, and never fails.
func (o *outbox) Write(data []byte) (int, error) {
	if o.pending == nil {
		o.pending = buffers.Get().(*bytes.Buffer)
	}
	return o.pending.Write(data)
}

func (o *outbox) backlogBytes() int {
	if o.pending == nil {
		return o.writingBytes
	}
	return o.writingBytes + o.pending.Len()
}

// take makes the caller the writer of what is pending.
func (o *outbox) take() *bytes.Buffer {
	taken := o.pending
	if taken == nil {
		taken = buffers.Get().(*bytes.Buffer)
	}
	o.pending, o.writingBytes = nil, taken.Len()
	return taken
}

func recycle(b *bytes.Buffer) {
	b.Reset()
	buffers.Put(b)
}

// flush has the pending frames written, with no wait. flush needs the lock, and may release it for a while.
func (s *session) flush() {
	if s.pending != nil {
		s.flushWith(nil)
	}
}

// flushWith is flush with more bytes after the pending frames. The bytes are not used once flushWith has returned.
func (s *session) flushWith(more [][]byte) {
	if s.writingBytes > 0 || s.secure != nil {
		for _, part := range more {
			_, _ = s.Write(part)
		}
		if s.writingBytes == 0 {
			go s.writeSlowly(s.take())
		}
		return
	}
	if !s.writeQuickly(more) || s.pending == nil {
		return
	}
	// Others have added frames meanwhile. One more turn saves a goroutine, and more could go on for ever.
	if s.writeQuickly(nil) && s.pending != nil {
		go s.writeSlowly(s.take())
	}
}

// writeQuickly reports whether the socket took everything. If not, the rest is on its way.
func (s *session) writeQuickly(more [][]byte) (whole bool) {
	taken := s.take()
	parts := append(append(make([][]byte, 0, 8), taken.Bytes()), more...)
	s.writingBytes = sizeOf(parts)
	s.mu.Unlock()
	written, _ := s.conn.TryWrite(parts) // after an error nothing is written, and writeSlowly meets the error again
	written -= len(taken.Next(written))
	for _, part := range more {
		skipped := min(written, len(part))
		taken.Write(part[skipped:])
		written -= skipped
	}
	s.mu.Lock()
	s.writingBytes = taken.Len()
	s.unblock()
	if s.writingBytes > 0 {
		go s.writeSlowly(taken)
		return false
	}
	recycle(taken)
	return true
}

// writeSlowly writes what was taken, and then all that is added meanwhile. It takes the lock.
func (s *session) writeSlowly(taken *bytes.Buffer) {
	for taken != nil {
		_, err := s.transport().Write(taken.Bytes())
		recycle(taken)
		s.mu.Lock()
		taken, s.writingBytes = nil, 0
		if err != nil {
			s.close()
		} else if s.pending != nil {
			taken = s.take()
		}
		s.unblock()
		s.mu.Unlock()
	}
}

// unblock has those who wait for the connection look again. It needs the lock.
func (s *session) unblock() {
	for _, st := range s.blocked {
		st.writable.Signal()
	}
	clear(s.blocked)
	s.blocked = s.blocked[:0]
	s.roomy.Signal()
}

func sizeOf(parts [][]byte) (size int) {
	for _, part := range parts {
		size += len(part)
	}
	return size
}
