package link

import (
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/counters"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/lease"
	"github.com/tensorduct/tensorduct/internal/wire"
	"github.com/tensorduct/tensorduct/internal/word"
	"github.com/tensorduct/tensorduct/ringbuf"
	"github.com/tensorduct/tensorduct/shm"
)

// ErrClosed is what sending on an ended link returns. [Handler.Closed] gets the cause.
var ErrClosed = fault.New(codes.Unavailable, "the link is closed")

// ErrPeerGone is the cause of a link's end when the peer gave none.
var ErrPeerGone = fault.New(codes.Unavailable, "its process has died")

// Handler is a link's owner. It is called with the endpoint's lock held, and must not wait or poll.
type Handler interface {
	// Receive takes one record. It must pass the body of a call or a reply, which holds
	// leases, to [Link.Decode]. An error ends the link.
	Receive(wire.Header, Body) error
	// Closed is the last call. The link's mappings go once it returns.
	Closed(cause error)
}

// Link is one end of a backend-stub pair. A method needs the endpoint's lock unless it says otherwise.
type Link struct {
	// OnEnding, if it is set before [Link.Start], comes before [Handler.Closed], while the leases are still open.
	OnEnding func(cause error)

	// Fixed by the handshake. The mappings and the socket are closed when the link ends, so
	// they are used only under tx while err is nil, or under the endpoint's lock.
	endpoint       *Endpoint
	socket         *os.File
	ownBell        *os.File // that this end rings; nil if wakes go on the socket
	own, peer      *shm.Segment
	words          controlWords
	peerWords      controlWords
	row, peerRow   counters.Row
	peerTable      *counters.Table
	features       wire.Features
	acceptsRegions bool
	handler        Handler

	wokenEpoch atomic.Uint64 // the peer's last sleep that was ended
	backlogged atomic.Bool

	tx        sync.Mutex // guards the sending side, since any goroutine may release a tensor
	err       error      // why the link has ended or is ending
	writer    *ringbuf.Writer
	backlog   backlog
	debts     lease.Debts
	announced announcements
	reminder  chore // wakes the peer for a release

	// Guarded by the endpoint's lock.
	inbox
	peerBell *os.File // that the peer rings, once it has come
	leases   lease.Table
	dater    chore  // gives the leases their ages
	epoch    uint64 // counts this end's sleeps
	armed    bool   // the peer is asked to send wakes
}

// controlWords are in a link segment, and only the segment's owner writes them.
type controlWords struct{ tail, head, sleep, wantRoom word.Word }

// Start has the endpoint's poller read an accepted link. If the poller cannot, the link ends.
func (l *Link) Start(handler Handler) {
	l.handler = handler
	l.endpoint.Poller.Add(l)
}

// Has reports whether both ends have offered a feature. It needs no lock.
func (l *Link) Has(feature wire.Features) bool { return l.features&feature != 0 }

// Close ends the link and tells the peer why. It needs no lock, and does not wait: the
// poller reads what has arrived, then calls [Handler.Closed].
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
	// Both fail only if the peer is gone or deaf, and the link is ending anyway.
	_ = shm.Send(socket, wire.ByeMessage(why))
	_ = unix.Shutdown(int(socket.Fd()), unix.SHUT_RDWR)
}

// Socket is for the poller.
func (l *Link) Socket() *os.File { return l.socket }

// End is for the poller. It tears the link down.
func (l *Link) End(cause error) {
	l.tx.Lock()
	l.fail(cause)
	cause = l.err
	unsent := l.backlog.items
	l.backlog.items = nil
	l.announced.stopAll()
	l.tx.Unlock()

	if l.OnEnding != nil {
		l.OnEnding(cause)
	}
	l.leases.AbandonAll()
	for _, u := range unsent {
		u.done()
	}
	for _, segment := range l.mapped {
		segment.Close()
	}
	l.handler.Closed(cause)
}

// Discard frees a link that has ended, or was never started. It needs no lock.
func (l *Link) Discard() {
	closeFiles([]*os.File{l.socket, l.ownBell, l.peerBell})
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
	return int(min(max(others, 0), wire.MaxCalls*counters.MaxLinks))
}
