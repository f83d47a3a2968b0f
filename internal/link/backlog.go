package link

import (
	"errors"
	"io"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/wire"
	"github.com/tensorduct/tensorduct/shm"
)

// Sending never waits. What the ring or the socket has no room for goes into the
// link's backlog, and so does everything after it, which keeps the order.
// Link.tx guards all of this file.

// maxBacklogBytes bounds the records that wait for a peer that does not read.
// It holds the largest reply to every call that can be in flight.
const maxBacklogBytes = wire.MaxCalls * ringBytes / 2

// resendPeriod is how often a full socket is tried. The peer announces room only in the ring.
const resendPeriod = 2 * time.Millisecond

type backlog struct {
	items     []unsent
	sizeBytes int
	resender  chore // tries a full socket again
}

// unsent is a record for the ring, or with a segment, a message for the socket.
type unsent struct {
	bytes   []byte
	segment *shm.Segment // retained
}

func (u unsent) done() {
	if u.segment != nil {
		u.segment.Close()
	}
}

func (l *Link) postpone(u unsent) {
	l.backlog.items = append(l.backlog.items, u)
	l.backlog.sizeBytes += len(u.bytes)
	if l.backlog.sizeBytes > maxBacklogBytes {
		l.fail(fault.New(codes.ResourceExhausted, "the peer has stopped reading: %d bytes of records wait for it", l.backlog.sizeBytes))
	}
}

// passSegment sends a message with a segment's descriptor, ahead of every later record.
func (l *Link) passSegment(message []byte, segment *shm.Segment) error {
	err := shm.Send(l.socket, message, segment.File())
	switch {
	case socketIsFull(err):
		segment.Retain()
		l.postpone(unsent{message, segment})
	case errors.Is(err, io.EOF):
		l.fail(ErrPeerGone)
		return ErrClosed
	case err != nil:
		return fault.New(codes.ResourceExhausted, "passing a segment to the peer: %w", err)
	}
	return nil
}

// socketIsFull reports whether sending will work once the peers have read their sockets.
func socketIsFull(err error) bool {
	return errors.Is(err, shm.ErrWouldBlock) || errors.Is(err, unix.ETOOMANYREFS)
}

// sendBacklog sends as much as there is room for. The records must then be published.
func (l *Link) sendBacklog() {
	// Ask before trying: room that the peer makes after the try then brings a wake.
	// Our own reader must know by then that the wake has work for it.
	l.backlogged.Store(true)
	l.words.wantRoom.Store(1)
	for len(l.backlog.items) > 0 && l.trySend(l.backlog.items[0]) {
		l.backlog.sizeBytes -= len(l.backlog.items[0].bytes)
		l.backlog.items[0].done()
		l.backlog.items[0], l.backlog.items = unsent{}, l.backlog.items[1:]
	}
	if len(l.backlog.items) == 0 {
		l.backlog.items = nil
		l.words.wantRoom.Store(0)
	}
	l.backlogged.Store(len(l.backlog.items) > 0)
}

func (l *Link) trySend(u unsent) (sent bool) {
	if u.segment == nil {
		record, err := l.writer.Reserve(len(u.bytes))
		if err != nil {
			l.checkFull(err)
			return false
		}
		copy(record, u.bytes)
		return true
	}
	err := shm.Send(l.socket, u.bytes, u.segment.File())
	switch {
	case socketIsFull(err):
		l.backlog.resender.request()
	case errors.Is(err, io.EOF):
		l.fail(ErrPeerGone)
	case err != nil:
		l.fail(fault.New(codes.Unavailable, "passing it a segment: %w", err))
	}
	return err == nil
}

// flush moves the backlog along. It takes l.tx.
func (l *Link) flush() {
	l.tx.Lock()
	defer l.tx.Unlock()
	l.resend()
}

func (l *Link) resend() {
	if l.err == nil {
		l.publish()
	}
}
