package link

import (
	"errors"
	"fmt"
	"os"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/counters"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/word"
	"github.com/tensorduct/tensorduct/ringbuf"
	"github.com/tensorduct/tensorduct/shm"
)

// The first byte of each message on a link's socket.
const (
	messageHello   = 1
	messageWake    = 2
	messageSegment = 3
	messageBye     = 4
	messageRegion  = 5

	maxMessageBytes = 1024
)

const (
	version      = 1 // both the oldest and the newest that this build speaks
	helloBytes   = 16
	helloTimeout = 5 * time.Second
)

// Features is a set of the protocol's optional parts. A link has those that both ends offer.
type Features uint64

const (
	// FeatureUrge allows [KindUrge].
	FeatureUrge Features = 1
	// FeatureErrorResponses allows a decoupled model's reply to have a status and not be final.
	FeatureErrorResponses Features = 4
)

// Has reports whether both ends have offered a feature.
func (l *Link) Has(feature Features) bool { return l.features&feature != 0 }

// Each end has a link segment that only it can write.
const (
	tailOffset     = 128 // of the ring in this segment
	headOffset     = 256 // of the ring in the peer's
	sleepOffset    = 384
	wantRoomOffset = 392
	ringOffset     = 512

	ringBytes    = 256 << 10
	minRingBytes = 64 << 10
)

// Offer starts a link on one end of a socket pair, which it takes over, by
// sending a hello. Once the peer has done the same, call [Link.Accept]. row is
// this link's in table, and must stay open until the link has closed.
func Offer(socket *os.File, table *counters.Table, row counters.Row, features Features) (*Link, error) {
	own, err := shm.Create(ringOffset+ringBytes, shm.ReadOnly)
	if err != nil {
		_ = socket.Close()
		return nil, err
	}
	l := &Link{socket: socket, own: own, table: table, row: row, features: features}
	if err := shm.Send(socket, encodeHello(row.Index, features), own.File(), table.File()); err != nil {
		l.Discard()
		return nil, fmt.Errorf("sending the hello: %w", err)
	}
	return l, nil
}

func encodeHello(row int, features Features) []byte {
	hello := []byte{messageHello, 0}
	hello = le.AppendUint16(hello, version)
	hello = le.AppendUint16(hello, version)
	hello = le.AppendUint16(hello, uint16(row))
	return le.AppendUint64(hello, uint64(features))
}

// Accept reads the peer's hello and maps its segments. Follow it with
// [Poller.Add]. If it fails, the link is discarded.
func (l *Link) Accept() error {
	hello := make([]byte, maxMessageBytes)
	n, files, err := shm.Receive(l.socket, hello, helloTimeout)
	if err == nil {
		err = l.accept(hello[:n], files)
	}
	closeFiles(files)
	if err != nil {
		l.Discard()
		return fault.New(codes.FailedPrecondition, "link handshake: %w", err)
	}
	return nil
}

// accept sets to nil the files that it takes over.
func (l *Link) accept(hello []byte, files []*os.File) (err error) {
	if len(hello) < helloBytes || hello[0] != messageHello {
		return errors.New("the first message is not a hello")
	}
	if oldest, newest := le.Uint16(hello[2:]), le.Uint16(hello[4:]); version < oldest || version > newest {
		return fmt.Errorf("the peer speaks versions %d to %d, this build speaks %d", oldest, newest, version)
	}
	row := int(le.Uint16(hello[6:]))
	if len(files) != 2 || row >= counters.MaxLinks {
		return fmt.Errorf("the hello has %d descriptors and row %d; it needs 2, and a row below %d", len(files), row, counters.MaxLinks)
	}
	l.peer, err = shm.Open(files[0], shm.ReadOnly)
	if files[0] = nil; err != nil {
		return fmt.Errorf("link segment: %w", err)
	}
	l.peerTable, err = counters.Open(files[1])
	if files[1] = nil; err != nil {
		return err
	}
	l.features &= Features(le.Uint64(hello[8:]))
	l.peerRow = l.peerTable.Row(row)

	own, peer := l.own.Bytes(), l.peer.Bytes()
	if len(peer) < ringOffset+minRingBytes {
		return fmt.Errorf("link segment has %d bytes, fewer than %d", len(peer), ringOffset+minRingBytes)
	}
	l.sleep, l.wantRoom = word.At(own, sleepOffset), word.At(own, wantRoomOffset)
	l.peerSleep, l.peerWantsRoom = word.At(peer, sleepOffset), word.At(peer, wantRoomOffset)
	l.announced, l.mapped = map[*shm.Segment]announcement{}, map[uint32]*shm.Segment{}
	l.dater = time.AfterFunc(time.Hour, l.dateLeases)
	l.dater.Stop()
	l.drainLimit = len(peer) / 64
	if l.writer, err = ringbuf.NewWriter(ringMemory(own, peer)); err != nil {
		return err
	}
	l.reader, err = ringbuf.NewReader(ringMemory(peer, own))
	return err
}

func ringMemory(writer, reader []byte) ringbuf.Memory {
	return ringbuf.Memory{Data: writer[ringOffset:], Tail: writer[tailOffset:][:8], Head: reader[headOffset:][:8]}
}

func closeFiles(files []*os.File) {
	for _, file := range files {
		if file != nil {
			_ = file.Close()
		}
	}
}
