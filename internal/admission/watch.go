package admission

import (
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
)

const (
	// tick is how often transfers are looked at. Their times are counted in ticks, so a
	// pause of the daemon itself is held against no client.
	tick = 100 * time.Millisecond

	// While others wait, a reader may pause for readerPatience, and for as long again as it
	// has kept reading, since buffers make steady reading look like bursts.
	readerPatience     = 2 * time.Second
	mostReaderPatience = 10 * time.Second
	// A sender that pauses has lost its reservation already, and is seldom in the way.
	senderPatience = 5 * time.Second
	// allocationTime is how long an allocation may take before it counts as a wait.
	allocationTime = 3 * tick
)

// Connection is what carries a client, and maybe others. It is compared with ==.
type Connection interface {
	// Draining returns a figure that changes while a write is blocked and the peer takes bytes, or 0.
	Draining() uint64
}

// Watch cuts off the clients that take too long, or that stop while others wait for what
// they hold. It is safe for concurrent use, and has no timer while no transfer is under way.
type Watch struct {
	timeout   time.Duration
	overdrawn func() bool
	pools     []*Pool

	waiting atomic.Int64 // calls that wait for a model
	armed   atomic.Bool  // a look is due

	mu      sync.Mutex
	clients map[*Client]struct{}
}

// NewWatch allows one message the timeout. overdrawn tells whether shared memory is short; it may be slow.
func NewWatch(timeout time.Duration, overdrawn func() bool, pools ...*Pool) *Watch {
	return &Watch{timeout: timeout, overdrawn: overdrawn, pools: pools, clients: map[*Client]struct{}{}}
}

// Client is one HTTP request or one RPC, which may be a stream of many requests.
type Client struct {
	Receiving, Sending Transfer
	// Allocating is a wait for shared memory. It can last even though the budget is not overdrawn.
	Allocating Transfer

	watch      *Watch
	connection Connection
	cut        func(reason error)
	waiting    atomic.Int64 // its part of the watch's
}

// Add starts to follow a client, until [Client.Close]. cut must end its blocked reads and writes, without blocking.
func (w *Watch) Add(connection Connection, cut func(reason error)) *Client {
	c := &Client{watch: w, connection: connection, cut: cut}
	c.Receiving.watch, c.Sending.watch, c.Allocating.watch = w, w, w
	w.mu.Lock()
	defer w.mu.Unlock()
	w.clients[c] = struct{}{}
	return c
}

// Close stops following the client.
func (c *Client) Close() {
	c.watch.mu.Lock()
	defer c.watch.mu.Unlock()
	delete(c.watch.clients, c)
}

// BeginWait marks a wait for a model, which unread replies prolong while memory is overdrawn, until [Client.EndWait].
func (c *Client) BeginWait() {
	c.waiting.Add(1)
	c.watch.waiting.Add(1)
}

// EndWait follows [Client.BeginWait].
func (c *Client) EndWait() {
	c.watch.waiting.Add(-1)
	c.waiting.Add(-1)
}

// Transfer is one direction of a client, or its allocations. One goroutine at a time may use it.
type Transfer struct {
	watch    *Watch
	steps    atomic.Uint64 // odd during a read or write
	messages atomic.Uint64
	untimed  atomic.Bool

	// The watch's lock guards what it saw last, and what it made of that.
	seenSteps, seenMessages, seenDraining uint64
	took                                  time.Duration // blocked, during this message
	stalled                               time.Duration // blocked, since anything moved
	steady                                time.Duration // blocked, and then moving again
}

// Begin comes before a read or write of a bounded size, and [Transfer.End] after it.
func (t *Transfer) Begin() {
	t.steps.Add(1)
	t.watch.arm()
}

// End follows [Transfer.Begin].
func (t *Transfer) End() { t.steps.Add(1) }

// NextMessage starts the timeout anew.
func (t *Transfer) NextMessage() { t.messages.Add(1) }

// Untimed lifts the timeout. The client must still give way.
func (t *Transfer) Untimed() { t.untimed.Store(true) }

// sample adds one tick to the times, and reports whether the transfer is blocked.
func (t *Transfer) sample(draining func() uint64) bool {
	steps := t.steps.Load()
	if steps%2 == 0 {
		return false
	}
	if messages := t.messages.Load(); messages != t.seenMessages {
		t.seenMessages, t.took = messages, 0
	}
	t.took += tick
	drained := draining()
	if steps != t.seenSteps || drained != 0 && drained != t.seenDraining {
		t.steady += t.stalled + tick
		t.stalled = 0
	} else {
		t.stalled += tick
	}
	t.seenSteps, t.seenDraining = steps, drained
	return true
}

func nothingDrains() uint64 { return 0 }

func (w *Watch) arm() {
	if !w.armed.Load() && w.armed.CompareAndSwap(false, true) {
		time.AfterFunc(tick, w.look)
	}
}

func (w *Watch) look() {
	w.armed.Store(false)
	w.mu.Lock()
	defer w.mu.Unlock()
	obstacles := sync.OnceValue(func() map[*Client]bool {
		found := map[*Client]bool{}
		for _, p := range w.pools {
			p.findObstacles(found)
		}
		return found
	})
	overdrawn := sync.OnceValue(w.overdrawn)
	starved := map[*Client]bool{}
	for c := range w.clients {
		if c.Allocating.sample(nothingDrains) {
			w.arm()
			if c.Allocating.stalled >= allocationTime {
				starved[c] = true
			}
		}
	}
	senders := map[*Client]time.Duration{}
	for c := range w.clients {
		in, out := &c.Receiving, &c.Sending
		receiving, sending := in.sample(nothingDrains), out.sample(c.connection.Draining)
		if receiving || sending {
			w.arm()
		}
		if receiving {
			senders[c] = in.took
		}
		var reason error
		switch {
		case receiving && in.took > w.timeout && !in.untimed.Load():
			reason = fault.New(codes.Unavailable, "the client took more than the --transfer-timeout of %s to send a request", w.timeout)
		case sending && out.took > w.timeout:
			reason = fault.New(codes.Unavailable, "the client took more than the --transfer-timeout of %s to read a reply", w.timeout)
		case receiving && in.stalled >= senderPatience && obstacles()[c]:
			reason = fault.New(codes.Unavailable, "the client stopped sending a request for %s, while others waited for its room", in.stalled)
		case sending && out.stalled >= min(readerPatience+out.steady, mostReaderPatience):
			othersStarve := len(starved) > 1 || len(starved) == 1 && !starved[c]
			if othersStarve || obstacles()[c] || w.waiting.Load() > c.waiting.Load() && overdrawn() {
				reason = fault.New(codes.Unavailable, "the client stopped reading a reply for %s, while others waited for its room", out.stalled)
			}
		}
		if reason != nil {
			delete(w.clients, c)
			c.cut(reason)
		}
	}
	if len(senders) > 0 {
		for _, p := range w.pools {
			p.demote(senders)
		}
	}
}
