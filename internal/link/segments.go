package link

import (
	"errors"
	"io"
	"os"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/wire"
	"github.com/tensorduct/tensorduct/shm"
)

// announcements are the segments that the peer has mapped. Link.tx guards them.
type announcements struct {
	bySegment map[*shm.Segment]announcement
	lastID    uint32
	lastUsed  numberedSegment // which saves most tensors a look-up
}

// numberedSegment is a segment with its id on the link. The zero value matches no segment.
type numberedSegment struct {
	id      uint32
	segment *shm.Segment
}

type announcement struct {
	id   uint32
	stop func() bool
}

func (a *announcements) stopAll() {
	for _, announced := range a.bySegment {
		announced.stop()
	}
	*a = announcements{}
}

// find returns the id of a segment, if the peer has the segment.
func (a *announcements) find(segment *shm.Segment) (id uint32, known bool) {
	if a.lastUsed.segment != segment {
		a.lookUp(segment)
	}
	return a.lastUsed.id, a.lastUsed.segment != nil
}

func (a *announcements) lookUp(segment *shm.Segment) {
	a.lastUsed = numberedSegment{}
	if announced, known := a.bySegment[segment]; known {
		a.lastUsed = numberedSegment{announced.id, segment}
	}
}

func (a *announcements) forget(segment *shm.Segment) {
	delete(a.bySegment, segment)
	a.lastUsed = numberedSegment{}
}

// announce passes a new segment to the peer, and has it unmapped there when it
// is unmapped here. The segment may be a third party's. The caller holds l.tx.
func (l *Link) announce(segment *shm.Segment) error {
	l.announced.lastID++
	id := l.announced.lastID
	message := wire.SegmentMessage(id)
	if segment.IsRegion() {
		message = wire.RegionMessage(id, len(segment.Bytes()))
	}
	if err := l.passSegment(message, segment); err != nil {
		return err
	}
	l.announced.bySegment[segment] = announcement{id, segment.AfterClose(func() {
		l.tx.Lock()
		l.announced.forget(segment)
		l.tx.Unlock()
		l.Notify(wire.Header{Kind: wire.KindUnmap, Arg: id})
	})}
	return nil
}

// AcceptRegions is for a stub's end, before [Link.Start]. A backend takes no
// region, so that no stub can make it fault.
func (l *Link) AcceptRegions() { l.acceptsRegions = true }

// findSegment returns a segment that the peer announced. The peer sends the descriptor before
// any record that names the segment, so the socket has the descriptor by now.
func (l *Link) findSegment(id uint32) (*shm.Segment, error) {
	for range wire.MaxSegments * 4 {
		if segment := l.mapped[id]; segment != nil {
			return segment, nil
		}
		err := l.readMessage()
		if errors.Is(err, shm.ErrWouldBlock) || errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
	}
	return nil, wire.Violation("segment %d was never sent", id)
}

// mapSegment takes over file.
func (l *Link) mapSegment(id uint32, message []byte, file *os.File) error {
	if l.mapped[id] != nil || len(l.mapped) == wire.MaxSegments {
		_ = file.Close()
		return wire.Violation("segment %d is sent twice, or is beyond the limit of %d", id, wire.MaxSegments)
	}
	segment, err := l.openSegment(message, file)
	if err != nil {
		return fault.New(codes.Internal, "segment %d: %w", id, err)
	}
	l.mapped[id] = segment
	return nil
}

func (l *Link) openSegment(message []byte, file *os.File) (*shm.Segment, error) {
	if message[0] == wire.MessageSegment {
		return shm.Open(file, shm.ReadWrite)
	}
	sizeBytes, stated := wire.ParseRegionSize(message)
	if !l.acceptsRegions || !stated {
		return nil, errors.Join(errors.New("it is a region, which only a stub takes, and only with a size"), file.Close())
	}
	return shm.OpenRegion(file, sizeBytes, shm.ReadOnly)
}

func (l *Link) unmapSegment(id uint32) error {
	segment, err := l.findSegment(id)
	if err != nil {
		return err
	}
	delete(l.mapped, id)
	l.lastUsed = numberedSegment{}
	segment.Close()
	return nil
}
