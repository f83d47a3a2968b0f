package link

import (
	"errors"
	"fmt"
	"os"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/counters"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/wire"
	"github.com/tensorduct/tensorduct/internal/word"
	"github.com/tensorduct/tensorduct/ringbuf"
	"github.com/tensorduct/tensorduct/shm"
)

const helloTimeout = 5 * time.Second

// Each end has a link segment that only it can write.
const (
	tailOffset     = 128 // of the ring in this segment
	headOffset     = 256 // of the ring in the peer's
	sleepOffset    = 384
	wantRoomOffset = 392
	ringOffset     = 512

	ringBytes      = 256 << 10
	maxRecordBytes = ringBytes/2 - 8
	minRingBytes   = 64 << 10
)

// Offer starts a link on one end of a socket pair, which it takes over, by
// sending a hello. Once the peer has done the same, call [Link.Accept]. row is this
// link's in the endpoint's table, and must stay open until the link has closed. It needs no lock.
func (e *Endpoint) Offer(socket *os.File, row counters.Row, features wire.Features) (*Link, error) {
	own, err := shm.Create(ringOffset+ringBytes, shm.ReadOnly)
	if err != nil {
		_ = socket.Close()
		return nil, err
	}
	l := &Link{endpoint: e, socket: socket, own: own, row: row, features: features}
	hello := wire.Hello{Row: row.Index, Features: features}
	if err := shm.Send(socket, hello.Bytes(), own.File(), e.Table.File()); err != nil {
		l.Discard()
		return nil, fmt.Errorf("sending the hello: %w", err)
	}
	return l, nil
}

// Accept reads the peer's hello and maps its segments. It needs no lock. Follow it with
// [Link.Start]. If it fails, the link is discarded.
func (l *Link) Accept() error {
	message := make([]byte, wire.MaxMessageBytes)
	n, files, err := shm.Receive(l.socket, message, helloTimeout)
	if err == nil {
		err = l.mapPeer(message[:n], files)
	}
	closeFiles(files)
	if err == nil {
		err = l.setUp()
	}
	if err != nil {
		l.Discard()
		return fault.New(codes.FailedPrecondition, "link handshake: %w", err)
	}
	if l.Has(wire.FeatureBell) {
		l.offerBell()
	}
	return nil
}

// mapPeer sets to nil the files that it takes over.
func (l *Link) mapPeer(message []byte, files []*os.File) error {
	hello, err := wire.ParseHello(message)
	if err != nil {
		return err
	}
	if len(files) != 2 || hello.Row >= counters.MaxLinks {
		return fmt.Errorf("the hello has %d descriptors and row %d; it needs 2, and a row below %d", len(files), hello.Row, counters.MaxLinks)
	}
	l.peer, err = shm.Open(files[0], shm.ReadOnly)
	files[0] = nil
	if err != nil {
		return fmt.Errorf("link segment: %w", err)
	}
	l.peerTable, err = counters.Open(files[1])
	files[1] = nil
	if err != nil {
		return err
	}
	l.features &= hello.Features
	if l.Has(wire.FeatureQueue) && !l.peerTable.HasQueue() {
		return errors.New("the counters segment is too small for the feature queue")
	}
	l.peerRow = l.peerTable.Row(hello.Row)
	return nil
}

func (l *Link) setUp() (err error) {
	own, peer := l.own.Bytes(), l.peer.Bytes()
	if len(peer) < ringOffset+minRingBytes {
		return fmt.Errorf("link segment has %d bytes, fewer than %d", len(peer), ringOffset+minRingBytes)
	}
	l.words, l.peerWords = wordsOf(own), wordsOf(peer)
	l.announced.bySegment, l.mapped = map[*shm.Segment]announcement{}, map[uint32]*shm.Segment{}
	l.maxRecords = len(peer) / 64
	l.dater.prepare(l.endpoint.mu, agePeriod, l.dateLeases)
	l.reminder.prepare(&l.tx, remindAfter, l.remind)
	l.backlog.resender.prepare(&l.tx, resendPeriod, l.resend)
	l.writer, err = ringbuf.NewWriter(ringMemory(own, peer))
	if err != nil {
		return err
	}
	l.reader, err = ringbuf.NewReader(ringMemory(peer, own))
	return err
}

func wordsOf(segment []byte) controlWords {
	return controlWords{
		tail: word.At(segment, tailOffset), head: word.At(segment, headOffset),
		sleep: word.At(segment, sleepOffset), wantRoom: word.At(segment, wantRoomOffset),
	}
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
