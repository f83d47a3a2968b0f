package http2rpc

import (
	"encoding/binary"
	"math"
	"slices"

	"golang.org/x/net/http2"
)

const (
	frameHeaderBytes = 9
	// mostCopiedBytes is the most data that waits in the outbox for the frames that follow it.
	mostCopiedBytes = 32 << 10
	// mostStepBytes bounds what is offered to the socket at once, and so what may have to be copied.
	mostStepBytes = 256 << 10
)

// Send adds the parts to the answer, and waits while the client has no room for them. The parts
// are not used once Send has returned. Their last bytes may be held back until [Stream.Flush], or
// until the call ends.
func (st *Stream) Send(parts ...[]byte) error {
	s := st.session
	s.mu.Lock()
	defer s.mu.Unlock()
	rest := cursor{parts: parts}
	for left := sizeOf(parts); left > 0; {
		if err := st.awaitRoom(); err != nil {
			return err
		}
		st.sendHeaders()
		size := int(min(int64(left), mostStepBytes, st.sendWindow, s.sendWindow))
		left -= size
		st.sendWindow -= int64(size)
		s.sendWindow -= int64(size)
		frames := st.appendFrames(make([][]byte, 0, 8), &rest, size)
		if size > mostCopiedBytes {
			s.flushWith(frames)
			continue
		}
		for _, part := range frames {
			_, _ = s.Write(part) // the outbox takes anything
		}
	}
	return nil
}

// Flush sends what [Stream.Send] has held back. Flush does not block.
func (st *Stream) Flush() {
	st.session.mu.Lock()
	defer st.session.mu.Unlock()
	st.session.flush()
}

// What follows needs the lock.

// awaitRoom returns once at least a byte can be sent.
func (st *Stream) awaitRoom() error {
	s := st.session
	for st.ended == nil {
		connectionHasRoom := s.sendWindow > 0 && s.backlogBytes() < fullBytes
		switch {
		case connectionHasRoom && st.sendWindow > 0:
			return nil
		case s.pending != nil && s.writingBytes == 0:
			s.flush()
			continue
		case !connectionHasRoom && !slices.Contains(s.blocked, st):
			s.blocked = append(s.blocked, st)
		}
		st.writable.Wait()
	}
	s.blocked = slices.DeleteFunc(s.blocked, func(other *Stream) bool { return other == st })
	return st.ended
}

// moveWindow reports whether the window stays within HTTP/2's limit.
func (st *Stream) moveWindow(change int64) bool {
	st.sendWindow += change
	st.writable.Signal()
	return st.sendWindow <= math.MaxInt32
}

// appendFrames appends DATA frames for the next bytes, which are not copied.
func (st *Stream) appendFrames(frames [][]byte, rest *cursor, size int) [][]byte {
	most := st.session.frameBytes
	headers := make([]byte, 0, (size+most-1)/most*frameHeaderBytes)
	for size > 0 {
		length := min(size, most)
		size -= length
		headers = binary.BigEndian.AppendUint32(headers, uint32(length)<<8|uint32(http2.FrameData))
		headers = binary.BigEndian.AppendUint32(append(headers, 0), st.id) // no flags
		frames = append(frames, headers[len(headers)-frameHeaderBytes:])
		for length > 0 {
			part := rest.next(length)
			frames, length = append(frames, part), length-len(part)
		}
	}
	return frames
}

// cursor goes through parts without changing them.
type cursor struct {
	current []byte
	parts   [][]byte
}

// next returns up to size bytes, of which at least one must be left.
func (c *cursor) next(size int) (part []byte) {
	for len(c.current) == 0 {
		c.current, c.parts = c.parts[0], c.parts[1:]
	}
	size = min(size, len(c.current))
	part, c.current = c.current[:size], c.current[size:]
	return part
}
