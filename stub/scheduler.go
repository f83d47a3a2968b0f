package stub

import "time"

const (
	// slowHandler is where a second worker starts to pay for its own wake-up.
	slowHandler = 50 * time.Microsecond
	// While quick calls are queued, the rings are read for cancels only once in this
	// many, since each look costs the writer a cache miss.
	pollEvery = 16
)

// pace is what the latest handlers were like.
//
//	         a slow handler             another, or one runs through a tick
//	quick ──────────────────▶ doubtful ───────────────────────────────────▶ slow ◀──▶ overlapping
//	  ▲                          │                                           │   other calls were in
//	  └──────────────────────────┴───────────────────────────────────────────┘   flight as one ended
//	                        a quick handler
type pace uint8

const (
	quick       pace = iota // handlers run one after another on one worker, with no hand-off
	doubtful                // as quick: one slow handler may only have been preempted
	slow                    // each queued call gets a worker
	overlapping             // as slow, and a new call is seen at once while handlers run
)

// sentry is the state of the one free worker that waits for calls. Other free workers exit.
type sentry uint8

const (
	absent    sentry = iota // the next worker to find the queue empty takes the post
	waiting                 // in the poller
	dismissed               // the stub has stopped
)

// action is what the scheduler needs done about the queue.
type action uint8

const (
	nothing action = iota
	wakeSentry
	startWorker // the new worker is already counted
	awaitTick   // a running handler is likely to be quick; the tick helps if it is not
	readRings   // and then await the tick
)

// scheduler decides how many workers run an instance's one queue. It only counts: worker.go
// does what it says. server.mu guards it.
type scheduler struct {
	limit   int // on workers
	workers int
	free    int // workers that are not in a handler
	pace    pace
	sentry  sentry

	started, startedAtTick uint64 // calls that have left the queue
}

// running returns the number of handlers that are running.
func (s *scheduler) running() int { return s.workers - s.free }

// arrived follows the queueing of a call.
func (s *scheduler) arrived() action {
	switch {
	case s.sentry == waiting || s.pace >= slow || s.workers == 0 || s.started == s.startedAtTick:
		return s.recruit()
	case s.free == 0:
		return awaitTick
	}
	return nothing
}

// recruit gets a worker to look at the queue, if the limit allows.
func (s *scheduler) recruit() action {
	switch {
	case s.sentry == waiting:
		return wakeSentry
	case s.free == 0 && s.workers < s.limit:
		s.workers++
		s.free++
		return startWorker
	}
	return nothing
}

// ticked helps the calls that are queued behind a handler that runs long.
func (s *scheduler) ticked(queued, lastTick bool) action {
	stuck := queued && (lastTick || s.started == s.startedAtTick)
	s.startedAtTick = s.started
	if !stuck {
		return nothing
	}
	s.pace = max(s.pace, slow)
	return s.recruit()
}

// began follows a worker's taking a call. queued says whether others are left. It returns
// the call's turn, for ended.
func (s *scheduler) began(queued bool) (turn uint64, next action) {
	s.free--
	s.started++
	switch {
	case !queued:
		return s.started, nothing
	case s.pace >= slow:
		return s.started, s.recruit()
	case s.started%pollEvery == 0:
		return s.started, readRings
	}
	return s.started, awaitTick
}

// watchesRings reports whether a call that comes while a handler runs should not wait for a tick to be seen.
func (s *scheduler) watchesRings() bool { return s.pace == overlapping && s.limit > 1 }

// ended follows a handler that took some time. It reports false if the worker is one too many,
// since quick handlers run faster on one worker. Whoever started the latest call stays.
func (s *scheduler) ended(turn uint64, took time.Duration, queued bool) (needed bool) {
	s.free++
	switch {
	case took <= slowHandler:
		s.pace = quick
		return turn == s.started || !queued
	case s.pace == quick:
		s.pace = doubtful
	case queued || s.running() > 0:
		s.pace = overlapping
	default:
		s.pace = slow
	}
	return true
}

// left follows a free worker's exit.
func (s *scheduler) left() {
	s.workers--
	s.free--
}
