package stub

import (
	"runtime/debug"
	"time"

	"github.com/tensorduct/tensorduct/internal/link"
)

const (
	// slowHandler is where a second worker starts to pay for its own wake-up.
	slowHandler = 50 * time.Microsecond
	// While quick calls are queued, the rings are read for cancels only once in this
	// many, since each look costs the writer a cache miss.
	pollEvery = 16
)

// scheduler runs an instance's one queue. Quick handlers run one after another on
// the worker that polls the rings, with no hand-off. More workers start when
// handlers prove slow, or one runs through a whole tick of the poller.
// server.mu guards it.
type scheduler struct {
	queue   callQueue
	limit   int // on workers
	workers int
	free    int          // workers that are not in a handler
	work    *link.Waiter // for the one free worker that waits; the others exit
	waiting bool
	stopped bool

	slow      bool // the last two handlers were, or one has run through a tick
	lastSlow  bool // one alone may only have been preempted
	contended bool // other calls were in flight as the last slow handler ended

	started, startedAtTick uint64 // calls that have left the queue
}

func (s *server) enqueue(c *call) {
	s.queue.push(c)
	if s.waiting || s.slow || s.workers == 0 || s.started == s.startedAtTick {
		s.recruit()
	} else if s.free == 0 {
		s.endpoint.Poller.RequestTick() // a handler has just begun, and is likely to be quick
	}
}

// recruit gets a worker to look at the queue, if the limit allows.
func (s *server) recruit() {
	if s.waiting {
		s.work.Signal()
	} else if s.free == 0 && s.workers < s.limit {
		s.workers++
		s.free++
		s.running.Go(s.runWorker)
	}
}

// onTick helps the calls that are queued behind a handler that runs long.
func (s *server) onTick(last bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.queue.head != nil && (last || s.started == s.startedAtTick) {
		s.slow = true
		s.recruit()
	}
	s.startedAtTick = s.started
}

func (s *server) runWorker() {
	debug.SetPanicOnFault(true) // a write to a read-only input then fails its call, not the process
	exited := false
	defer func() {
		if !exited { // a handler called runtime.Goexit
			s.mu.Lock()
			defer s.mu.Unlock()
			s.endpoint.Table.Running.Add(-1)
			s.workers--
			if s.queue.head != nil {
				s.recruit()
			}
		}
	}()
	s.mu.Lock()
	for lastBytes, clock := 0, time.Duration(0); s.queue.head != nil || !s.waiting && !s.stopped; {
		if s.queue.head != nil {
			if s.holdBack(s.queue.head) {
				continue
			}
			lastBytes = s.queue.head.inputs.PayloadBytes()
			if s.runNext(&clock) {
				continue
			}
			break
		}
		s.waiting, clock = true, 0
		s.mu.Unlock()
		s.work.Wait(lastBytes) // the next call is likely to be like the last
		s.mu.Lock()
		s.waiting = false
	}
	s.workers--
	s.free--
	s.mu.Unlock()
	exited = true
}

// runNext runs the call at the head of the queue. It unlocks s.mu meanwhile. It
// reports false if this worker is one too many: quick handlers run faster on one.
// clock is when the worker's last call ended, or zero if it has waited since.
func (s *server) runNext(clock *time.Duration) (needed bool) {
	c := s.queue.head
	s.queue.remove(c)
	s.free--
	s.started++
	s.endpoint.Table.Running.Add(1)
	serial, queued, parallel := s.started, s.queue.head != nil, s.slow && s.contended && s.limit > 1
	if queued && s.slow {
		s.recruit()
	}
	s.mu.Unlock()

	if poller := s.endpoint.Poller; parallel {
		poller.Cover() // the next call should not wait for a tick to be seen
	} else if queued && serial%pollEvery == 0 {
		poller.Poll()
	} else if queued {
		poller.RequestTick()
	}
	start := *clock
	if start == 0 {
		start = link.Now()
	}
	c.run(start)
	*clock = link.Now()
	took := *clock - start

	s.mu.Lock()
	s.free++
	s.endpoint.Table.Running.Add(-1)
	s.endpoint.Table.BusyNanos.Add(int64(took))
	slow := took > slowHandler
	if s.slow, s.lastSlow = slow && (s.lastSlow || s.slow), slow; s.slow {
		s.mu.Unlock()
		s.endpoint.Poller.Poll()
		s.mu.Lock()
		s.contended = s.queue.head != nil || s.workers > s.free
	}
	// Whoever started the latest call stays. Should that one run long, the tick helps.
	if needed = slow || serial == s.started || s.queue.head == nil; !needed {
		s.endpoint.Poller.RequestTick()
	}
	return needed
}
