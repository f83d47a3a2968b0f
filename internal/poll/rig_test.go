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
	shutDown func()

	mu    sync.Mutex
	ticks []bool // whether each was the last
}

func newOwner(t *testing.T, spin time.Duration) *owner {
	o, s := &owner{T: t}, settings.Default()
	s.Budget = shm.NewBudget(1 << 20)
	var err error
	o.endpoint, err = link.NewEndpoint("test", s, &o.mu, func(last bool) { o.ticks = append(o.ticks, last) })
	require.NoError(t, err)
	o.Poller = o.endpoint.Poller
	o.locked(func() { o.SetSpin(spin) })
	o.shutDown = sync.OnceFunc(func() { o.Close(errShutDown) })
	t.Cleanup(func() {
		o.shutDown()
		o.endpoint.Table.Close()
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
	l, err := o.endpoint.Offer(socket, row, 0)
	require.NoError(o, err)
	return l
}

type handlerFunc func(wire.Header)

func (f handlerFunc) Receive(h wire.Header, _ link.Body) error {
	f(h)
	return nil
}

func (handlerFunc) Closed(error) {}
