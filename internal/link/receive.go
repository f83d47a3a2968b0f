package link

import (
	"errors"
	"io"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/wire"
	"github.com/tensorduct/tensorduct/ringbuf"
	"github.com/tensorduct/tensorduct/shm"
)

// inbox is the receiving side of a link.
type inbox struct {
	reader     *ringbuf.Reader
	maxRecords int // more than the peer's ring can hold
	unreleased int // records that were read, whose room the peer has not been given back
	mapped     map[uint32]*shm.Segment
	lastUsed   numberedSegment // of mapped, which saves most tensors a look-up
	farewell   error           // the peer's reason for leaving
	message    [wire.MaxMessageBytes]byte

	// The spinner's own.
	markedTail uint64
	markedRead bool // everything up to markedTail was read
}

// releaseEvery is how many records a reader that keeps busy reads before it gives their
// room back. Otherwise it does so when it turns to waiting, which delays no reply, or when the peer asks.
const releaseEvery = 64

// ReadRing is for the poller.
func (l *Link) ReadRing() error {
	if l.reader.Ready() {
		if err := l.readRecords(); err != nil {
			return err
		}
	}
	if l.unreleased > 0 && l.roomIsDue() {
		l.releaseRoom()
	}
	// This comes last, since reading a record can take the wake that told of room.
	if l.backlogged.Load() {
		l.flush()
	}
	return nil
}

func (l *Link) readRecords() error {
	// The bound keeps one busy peer from holding the poller. Records past it were
	// published after the last arm, so they bring a wake of their own.
	for count, epoch := 0, l.epoch; count < l.maxRecords && l.reader.Ready(); count++ {
		record, err := l.reader.Next()
		if err != nil {
			return wire.Violation("%w", err)
		}
		l.unreleased++
		if err := l.dispatch(record); err != nil {
			return err
		}
		if epoch != l.epoch {
			count, epoch = 0, l.epoch
		}
	}
	return nil
}

// roomIsDue heeds a peer that wants room, since a few large records fill a ring, and a reader
// that other links keep busy may never turn to waiting.
func (l *Link) roomIsDue() bool {
	return l.armed || l.unreleased >= releaseEvery || l.peerWords.wantRoom.Load() != 0
}

func (l *Link) releaseRoom() {
	if l.unreleased == 0 {
		return
	}
	l.unreleased = 0
	l.reader.Release()
	if l.peerWords.wantRoom.Load() != 0 {
		l.wake()
	}
}

// Mark is for the poller.
func (l *Link) Mark() {
	l.releaseRoom()
	l.markedTail = l.peerWords.tail.Load()
	l.markedRead = !l.reader.Ready()
}

// Moved is for the poller's spinner, which holds no lock.
func (l *Link) Moved() bool {
	return l.peerWords.tail.Load() != l.markedTail || !l.markedRead || l.backlogged.Load()
}

func (l *Link) dispatch(record []byte) error {
	if len(record) < wire.HeaderBytes || len(record)%8 != 0 {
		return wire.Violation("a record of %d bytes; it must be a multiple of 8, and at least %d", len(record), wire.HeaderBytes)
	}
	h, tensors := wire.ParseHeader(record)
	switch {
	case h.Kind == wire.KindRelease:
		return l.endLease(h.ID, h.Flags&wire.FlagAbandon != 0)
	case h.Kind == wire.KindUnmap:
		return l.unmapSegment(h.Arg)
	case h.Kind >= wire.FirstSkippableKind && !l.Has(h.Kind.Feature()):
		return nil
	default:
		return l.handler.Receive(h, Body{record[wire.HeaderBytes:], tensors})
	}
}

// ReadSocket is for the poller.
func (l *Link) ReadSocket() error {
	err := l.readMessage()
	peerGone := errors.Is(err, io.EOF)
	if err != nil && !peerGone && !errors.Is(err, shm.ErrWouldBlock) {
		return err
	}
	// What the peer published before it left still counts.
	if err := l.ReadRing(); err != nil {
		return err
	}
	if l.farewell == nil && peerGone {
		return ErrPeerGone
	}
	return l.farewell
}

// readMessage handles one message from the socket. The ring must be read afterwards.
func (l *Link) readMessage() error {
	n, files, err := shm.Receive(l.socket, l.message[:], 0)
	if err != nil {
		return err
	}
	message, kind := l.message[:n], l.message[0]
	if id, announces := wire.ParseSegmentID(message); announces && len(files) == 1 {
		return l.mapSegment(id, message, files[0])
	}
	if kind == wire.MessageBell && l.Has(wire.FeatureBell) && len(files) == 1 {
		return l.acceptBell(files[0])
	}
	closeFiles(files)
	switch {
	case kind == wire.MessageSegment || kind == wire.MessageRegion || kind == wire.MessageHello || len(files) > 0:
		return wire.Violation("a socket message of type %d with %d bytes and %d descriptors", kind, n, len(files))
	case kind == wire.MessageWake:
		l.rearm()
	case kind == wire.MessageBye:
		l.farewell = fault.New(codes.Unavailable, "it closed the link: %q", message[1:])
	}
	return nil
}
