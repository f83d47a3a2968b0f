package link

import (
	"errors"
	"io"
	"os"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/ringbuf"
	"github.com/tensorduct/tensorduct/shm"
)

// Everything in this file runs with Poller.mu held.

// drain handles the records that have arrived. An error ends the link.
func (l *Link) drain() error {
	if l.reader.Ready() {
		if err := l.readRing(); err != nil {
			return err
		}
	}
	// This comes last, since reading a record can take the wake that told of room.
	if l.backlogged.Load() {
		l.flush()
	}
	return nil
}

func (l *Link) readRing() error {
	// The bound keeps one busy peer from holding the poller. Records past it were
	// published after the last arm, so they bring a wake of their own.
	for count, epoch := 0, l.epoch; count < l.drainLimit; count++ {
		record, err := l.reader.Next()
		if err == ringbuf.ErrEmpty { //nolint:errorlint // Next returns it bare, on every drain
			break
		} else if err != nil {
			return Violation("%w", err)
		}
		if err := l.dispatch(record); err != nil {
			return err
		}
		if epoch != l.epoch {
			count, epoch = 0, l.epoch
		}
	}
	l.reader.Release()
	if l.peerWantsRoom.Load() != 0 {
		l.wake()
	}
	return nil
}

func (l *Link) dispatch(record []byte) error {
	if len(record) < headerBytes || len(record)%8 != 0 {
		return Violation("a record of %d bytes; it must be a multiple of 8, and at least %d", len(record), headerBytes)
	}
	switch h, tensors := decodeHeader(record); {
	case h.Kind == kindRelease:
		return l.endLease(h.ID, h.Flags&flagAbandon != 0)
	case h.Kind == kindUnmap:
		segment, err := l.segment(h.Arg)
		if err == nil {
			delete(l.mapped, h.Arg)
			segment.Close()
		}
		return err
	case h.Kind >= firstSkippableKind && (h.Kind != KindUrge || !l.Has(FeatureUrge)):
		return nil
	default:
		return l.handler.Receive(h, Body{l, record[headerBytes:], tensors})
	}
}

// segment returns one that the peer announced. It sends the descriptor before
// any record that names it, so the socket has it by now.
func (l *Link) segment(id uint32) (*shm.Segment, error) {
	for range maxSegments * 4 {
		if segment := l.mapped[id]; segment != nil {
			return segment, nil
		}
		if err := l.readSocket(); errors.Is(err, shm.ErrWouldBlock) || errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
	}
	return nil, Violation("segment %d was never sent", id)
}

// serveSocket handles a readable socket, then the ring. An error ends the link.
func (l *Link) serveSocket() error {
	err := l.readSocket()
	if err != nil && !errors.Is(err, shm.ErrWouldBlock) && !errors.Is(err, io.EOF) {
		return err
	}
	// What the peer published before it left still counts.
	if err := l.drain(); err != nil {
		return err
	}
	if l.farewell != nil {
		return l.farewell
	} else if errors.Is(err, io.EOF) {
		return ErrPeerGone
	}
	return nil
}

// readSocket handles one message. The ring must be read afterwards.
func (l *Link) readSocket() error {
	n, files, err := shm.Receive(l.socket, l.message[:], 0)
	if err != nil {
		return err
	}
	message := l.message[:n]
	if (message[0] == messageSegment || message[0] == messageRegion) && len(message) >= 8 && len(files) == 1 {
		return l.mapSegment(message, files[0])
	}
	closeFiles(files)
	switch {
	case message[0] == messageSegment || message[0] == messageRegion || message[0] == messageHello || len(files) > 0:
		return Violation("a socket message of type %d with %d bytes and %d descriptors", message[0], n, len(files))
	case message[0] == messageWake && l.armed:
		l.arm() // the peer rings once for each epoch, and has now spent this one
	case message[0] == messageBye:
		l.farewell = fault.New(codes.Unavailable, "it closed the link: %q", message[1:])
	}
	return nil
}

func (l *Link) mapSegment(message []byte, file *os.File) (err error) {
	id := le.Uint32(message[4:])
	if l.mapped[id] != nil || len(l.mapped) == maxSegments {
		_ = file.Close()
		return Violation("segment %d is sent twice, or is beyond the limit of %d", id, maxSegments)
	}
	var segment *shm.Segment
	if message[0] == messageRegion {
		segment, err = l.openRegion(message, file)
	} else {
		segment, err = shm.Open(file, shm.ReadWrite)
	}
	if err != nil {
		return fault.New(codes.Internal, "segment %d: %w", id, err)
	}
	l.mapped[id] = segment
	return nil
}
