package stub

import (
	"runtime/debug"
	"time"

	"github.com/tensorduct/tensorduct/internal/link"
	"github.com/tensorduct/tensorduct/internal/poll"
)

// Everything in this file needs server.mu, unless it takes that lock.

// worker is a goroutine that runs handlers.
type worker struct {
	server    *server
	call      *call         // whose handler it is in, if any
	tally     tally         // of that call
	turn      uint64        // of that call
	clock     time.Duration // a recent reading, or zero
	lastBytes int           // of the last call's inputs; the next call is likely to be like it
}

func (s *server) enqueue(c *call) {
	s.queue.push(c)
	s.perform(s.scheduler.arrived())
}

func (s *server) onTick(last bool) { s.perform(s.scheduler.ticked(s.queue.head != nil, last)) }

func (s *server) perform(a action) {
	switch a {
	case nothing:
	case wakeSentry:
		s.sentry.Signal()
	case startWorker:
		s.workers.Go((&worker{server: s}).run)
	case awaitTick:
		s.endpoint.Poller.RequestTick()
	case readRings:
		s.endpoint.Poller.Poll()
		s.endpoint.Poller.KeepTicking()
	}
}

// run takes the lock.
func (w *worker) run() {
	debug.SetPanicOnFault(true) // a write to a read-only input then fails its call, not the process
	s := w.server
	s.mu.Lock()
	defer w.exit()
	for needed := true; needed; {
		switch {
		case s.queue.head != nil:
			needed = s.holdBack(s.queue.head) || w.runNext()
		case s.scheduler.sentry == absent:
			w.standSentry()
		default:
			needed = false
		}
	}
}

func (w *worker) standSentry() {
	s := w.server
	s.scheduler.sentry = waiting
	w.clock = s.sentry.Wait(w.lastBytes)
	if s.scheduler.sentry == waiting {
		s.scheduler.sentry = absent
	}
}

// runNext runs the call at the head of the queue, with the lock released. It reports
// whether the worker is still needed.
func (w *worker) runNext() (needed bool) {
	s, c := w.server, w.server.queue.head
	if w.clock == 0 {
		w.clock = poll.Now()
	}
	s.dateArrivals(w.clock)
	s.queue.remove(c)
	if !c.takeTurn() {
		c.drop(link.ErrClosed)
		return true
	}
	if c.sequence == nil && c.inputs.HasExtensions() {
		c.baton = s.relay.Join(&c.inputs.Extensions)
	}
	s.running++
	s.endpoint.Table.Running.Add(1)
	s.reviewRoom()
	var next action
	w.call, w.lastBytes, w.tally = c, c.inputs.PayloadBytes(), c.countStart(w.clock)
	w.turn, next = s.scheduler.began(s.queue.head != nil)
	s.perform(next)
	if s.scheduler.watchesRings() {
		s.endpoint.Poller.Await(func() { c.run(w.clock) })
	} else {
		w.runUnlocked(c)
	}
	return w.finish()
}

func (w *worker) runUnlocked(c *call) {
	w.server.mu.Unlock()
	defer w.server.mu.Lock()
	c.run(w.clock)
}

// finish answers the call whose handler has ended, and reports whether the worker is still needed.
func (w *worker) finish() (needed bool) {
	s := w.server
	if s.sharedLinks > 0 {
		s.endpoint.Poller.Poll() // an offer that has come may be for an older call than any that is known
	}
	s.running--
	s.endpoint.Table.Running.Add(-1)
	w.call.countEnd(&w.tally)
	w.call.finish()
	start := w.clock
	w.call, w.clock = nil, poll.Now()
	took := w.clock - start
	s.countTime(w.tally, took, w.clock)
	if took > slowHandler {
		s.endpoint.Poller.Poll() // calls that came meanwhile show that calls overlap
	}
	needed = s.scheduler.ended(w.turn, took, s.queue.head != nil)
	if !needed {
		s.endpoint.Poller.RequestTick() // in case the latest call runs long
	}
	return needed
}

// exit releases the lock. It also runs when a handler has called runtime.Goexit.
func (w *worker) exit() {
	s := w.server
	defer s.mu.Unlock()
	interrupted := w.call != nil
	if interrupted {
		w.finish()
	}
	s.scheduler.left()
	if interrupted && s.queue.head != nil {
		s.perform(s.scheduler.recruit())
	}
}
