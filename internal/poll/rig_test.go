package poll_test

import (
	"errors"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/tensorduct/tensorduct/internal/link"
	"github.com/tensorduct/tensorduct/internal/poll"
	"github.com/tensorduct/tensorduct/internal/settings"
	"github.com/tensorduct/tensorduct/internal/testkit"
	"github.com/tensorduct/tensorduct/internal/wire"
	"github.com/tensorduct/tensorduct/shm"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errShutDown = errors.New("shut down")

// owner has a poller, and the lock that goes with it.
type owner struct {
	*testing.T
	*poll.Poller
	endpoint *link.Endpoint
	features wire.Features // that its links offer
	shutDown func()

	mu    sync.Mutex
	ticks []bool // whether each was the last
}

func newOwner(t *testing.T, spin time.Duration) *owner {
	o, s := &owner{T: t, features: wire.FeatureBell}, settings.Default()
	s.Budget = shm.NewBudget(1 << 20)
	var err error
	o.endpoint, err = link.NewEndpoint("test", s, &o.mu, func(last bool) { o.ticks = append(o.ticks, last) })
	require.NoError(t, err)
	o.Poller = o.endpoint.Poller
	o.locked(func() { o.SetSpin(spin) })
	o.shutDown = sync.OnceFunc(func() { o.Close(errShutDown) })
	t.Cleanup(func() {
		o.shutDown()
		o.endpoint.Close()
	})
	return o
}

func (o *owner) locked(work func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	work()
}

// until waits for a condition, which it tests under the lock.
func (o *owner) until(what string, condition func() bool) {
	o.Helper()
	testkit.Eventually(o.T, what, func() bool {
		o.mu.Lock()
		defer o.mu.Unlock()
		return condition()
	})
}

// connect returns the ends of a real link to another poller. Neither end is started.
func (o *owner) connect(peer *owner) (near, far *link.Link) {
	nearSocket, farSocket, err := shm.SocketPair()
	require.NoError(o, err)
	near, far = o.offer(nearSocket), peer.offer(farSocket)
	require.NoError(o, near.Accept())
	require.NoError(o, far.Accept())
	return near, far
}

func (o *owner) offer(socket *os.File) *link.Link {
	row, err := o.endpoint.Table.OpenRow()
	require.NoError(o, err)
	l, err := o.endpoint.Offer(socket, row, o.features)
	require.NoError(o, err)
	return l
}

type handlerFunc func(wire.Header)

func (f handlerFunc) Receive(h wire.Header, _ link.Body) error {
	f(h)
	return nil
}

func (handlerFunc) Closed(error) {}

// forever is a spin that only a signal ends.
const forever = time.Hour

// scene is a poller with one link, whose peer sends what the test says.
type scene struct {
	*owner
	near, far *link.Link

	// Guarded by the owner's lock.
	guests   []*guest
	received int
	cause    error // of the link's end
}

func newScene(t *testing.T, spin time.Duration) *scene {
	s := &scene{owner: newOwner(t, spin)}
	s.addLink()
	return s
}

// addLink makes a new link the scene's.
func (s *scene) addLink() {
	peer := newOwner(s.T, 0)
	s.near, s.far = s.connect(peer)
	s.locked(func() { s.near.Start(s) })
	peer.locked(func() { s.far.Start(handlerFunc(func(wire.Header) {})) })
}

// Receive lets go the guest that a record names, if there is one.
func (s *scene) Receive(h wire.Header, _ link.Body) error {
	s.received++
	if h.Kind == wire.KindCredit {
		s.guests[h.ID].dismiss()
	}
	return nil
}

func (s *scene) Closed(cause error) { s.cause = cause }

// isRead sends a record that no waiter wants, and waits until the record is read.
func (s *scene) isRead() {
	s.Helper()
	var before int
	s.locked(func() { before = s.received })
	s.far.Notify(wire.Header{Kind: wire.KindDrain})
	s.until("the record is read", func() bool { return s.received > before })
}

// standBy waits so often that the poller stands by. The caller holds the lock.
func (s *scene) standBy() {
	for g := s.newGuest(); !s.StandsBy(); {
		s.far.Notify(wire.Header{Kind: wire.KindCredit, ID: g.id})
		g.Wait(0)
	}
}

// guest is a goroutine that waits until it is dismissed.
type guest struct {
	*poll.Waiter
	scene *scene
	id    uint64
	stage guestStage
}

type guestStage uint8

const (
	staying guestStage = iota
	dismissed
	gone
)

// newGuest needs the lock.
func (s *scene) newGuest() *guest {
	g := &guest{Waiter: s.NewWaiter(), scene: s, id: uint64(len(s.guests))}
	s.guests = append(s.guests, g)
	return g
}

// admit starts a guest, and returns once the guest is in a place.
func (s *scene) admit(isInPlace func(*poll.Waiter) bool) (g *guest) {
	s.Helper()
	s.locked(func() { g = s.newGuest() })
	go s.locked(func() {
		for g.stage == staying {
			g.Wait(0)
		}
		g.stage = gone
	})
	s.until("the waiter is in its place", func() bool { return isInPlace(g.Waiter) })
	return g
}

// dismiss needs the lock.
func (g *guest) dismiss() {
	g.stage = dismissed
	g.Signal()
}

func (g *guest) leavesOnARecord() {
	g.scene.Helper()
	g.scene.far.Notify(wire.Header{Kind: wire.KindCredit, ID: g.id})
	g.scene.until("the record has ended the wait", func() bool { return g.stage == gone })
}

func (g *guest) leavesOnASignal() {
	g.scene.Helper()
	g.scene.locked(g.dismiss)
	g.scene.until("the signal has ended the wait", func() bool { return g.stage == gone })
}
