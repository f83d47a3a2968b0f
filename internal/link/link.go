package link

import (
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/counters"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/word"
	"github.com/tensorduct/tensorduct/ringbuf"
	"github.com/tensorduct/tensorduct/shm"
)

// ErrClosed is what sending on an ended link returns. [Handler.Closed] gets the cause.
var ErrClosed = fault.New(codes.Unavailable, "the link is closed")

// ErrPeerGone is the cause of a link's end when the peer gave none.
var ErrPeerGone = fault.New(codes.Unavailable, "its process has died")

// Handler is a link's owner. The poller calls it with Poller.mu held, so it must
// not wait, or call the poller.
type Handler interface {
	// Receive takes one record. It must decode the body of a call or a reply,
	// which holds leases. An error ends the link.
	Receive(Header, Body) error
	// Closed is the last call. The link's mappings go once it returns.
	Closed(cause error)
}

// Link is one end of a backend-stub pair.
type Link struct {
	// Fixed by the handshake. The mappings and the socket are closed when the link
	// ends, so they are used only under tx while err is nil, or under Poller.mu.
	socket                   *os.File
	own, peer                *shm.Segment
	row, peerRow             counters.Row
	table, peerTable         *counters.Table
	features                 Features
	acceptsRegions           bool
	sleep, wantRoom          word.Word
	peerSleep, peerWantsRoom word.Word
	handler                  Handler
	drainLimit               int // more records than the peer's ring can hold

	wokenEpoch atomic.Uint64 // the peer's last sleep that was ended
	backlogged atomic.Bool

	tx           sync.Mutex
	err          error // why the link has ended or is ending
	writer       *ringbuf.Writer
	backlog      []unsent
	resending    bool // a timer will try the socket again
	backlogBytes int
	leases       leaseTable
	announced    map[*shm.Segment]announcement
	lastSegment  uint32
	dater        *time.Timer
	dating       bool // it is set

	// Guarded by Poller.mu.
	reader   *ringbuf.Reader
	mapped   map[uint32]*shm.Segment
	epoch    uint64 // counts this end's sleeps
	armed    bool   // the peer is asked to send wakes
	farewell error  // the peer's reason for leaving
	message  [maxMessageBytes]byte
}

// Close ends the link and tells the peer why. It does not wait: the poller
// reads what has arrived, then calls [Handler.Closed].
func (l *Link) Close(cause error) {
	l.tx.Lock()
	defer l.tx.Unlock()
	l.fail(cause)
}

// fail is Close for callers that hold l.tx. The first cause stands.
func (l *Link) fail(cause error) {
	if l.err != nil {
		return
	}
	l.err = cause
	Farewell(l.socket, cause.Error())
}

// Farewell ends a link through any copy of one end's socket, and tells the other end why.
func Farewell(socket *os.File, why string) {
	bye := append([]byte{messageBye}, why...)
	// Both fail only if the peer is gone or deaf, and the link is ending anyway.
	_ = shm.Send(socket, bye[:min(len(bye), maxMessageBytes)])
	_ = unix.Shutdown(int(socket.Fd()), unix.SHUT_RDWR)
}

// end tears the link down. The caller holds Poller.mu.
func (l *Link) end(cause error) {
	l.tx.Lock()
	l.fail(cause)
	cause = l.err
	leases, backlog := l.leases.slots, l.backlog
	for _, a := range l.announced {
		a.stop()
	}
	l.leases, l.announced, l.backlog = leaseTable{}, nil, nil
	l.tx.Unlock()

	// A link's end is no release: the peer may be alive and hold a view.
	for _, lease := range leases {
		if lease.buffer != nil {
			lease.buffer.drop(lease.hold, true)
		}
	}
	for _, u := range backlog {
		u.done()
	}
	for _, segment := range l.mapped {
		segment.Close()
	}
	l.handler.Closed(cause)
	l.Discard()
}

// Discard frees a link that was never added to a poller.
func (l *Link) Discard() {
	_ = l.socket.Close()
	l.own.Close()
	if l.peer != nil {
		l.peer.Close()
	}
	if l.peerTable != nil {
		l.peerTable.Close()
	}
}

// PeerLoad returns the calls that the peer has in flight on its other links. It
// may be called until [Handler.Closed] returns.
func (l *Link) PeerLoad() int {
	// The two words change at different moments, so the difference can dip below zero.
	others := int64(l.peerTable.InFlight.Load() - l.peerRow.InFlight.Load())
	return int(min(max(others, 0), MaxCalls*counters.MaxLinks))
}

// arm asks the peer for one wake after its next record. The ring must be read
// afterwards: a record that was published before this comes with no wake.
func (l *Link) arm() {
	l.epoch++
	l.armed = true
	l.sleep.Store(l.epoch)
}

func (l *Link) disarm() {
	l.armed = false
	l.sleep.Store(0)
}

var wakeMessage = []byte{messageWake}

// wake rings a sleeping peer, once for each sleep.
func (l *Link) wake() {
	if epoch := l.peerSleep.Load(); epoch != 0 && l.wokenEpoch.Swap(epoch) != epoch {
		// A full socket wakes the peer too, and a dead peer shows in the poller.
		_ = shm.Send(l.socket, wakeMessage)
	}
}
