package stub

import (
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/poll"
)

// A stub keeps its model's statistics, since it sees every caller's calls. This file needs server.mu.

// noteArrival reads the clock only behind a running handler. Otherwise a worker is about to read it.
func (c *call) noteArrival() {
	s := c.server
	s.endpoint.Table.Statistics.Waiting.Add(1)
	c.arrivedAt = 0
	if s.running > 0 || s.sequences != nil {
		c.arrivedAt = poll.Now()
	}
}

// dateArrivals gives a time to the calls that have come since the last start.
func (s *server) dateArrivals(now time.Duration) {
	for c := s.queue.tail; c != nil && c.arrivedAt == 0; c = c.previous {
		c.arrivedAt = now
	}
}

// tally is what the statistics need of a call after its final reply.
type tally struct {
	rows   int64
	waited time.Duration
	failed bool
}

// countStart begins a call's tally.
func (c *call) countStart(now time.Duration) tally {
	s, t := c.server, tally{rows: 1}
	if c.arrivedAt != 0 {
		t.waited = max(now-c.arrivedAt, 0)
	}
	if c.inputs.HasExtensions() {
		t.waited += c.inputs.Waited()
	}
	if len(c.inputs.Entries) > 0 {
		t.rows = s.model.Scheduling.Rows(c.inputs.Entries[0].Shape)
	}
	s.endpoint.Table.BeginExecution(t.rows)
	return t
}

// countEnd comes before the final reply of a call that has run, so that whoever has the reply finds the call counted.
func (c *call) countEnd(t *tally) {
	words := &c.server.endpoint.Table.Statistics
	t.failed = c.failure != nil
	switch {
	case !t.failed:
		words.Rows.Add(t.rows)
		words.Succeeded.Add(1)
	case c.cause != nil || c.expired():
		words.Cancelled.Add(1)
	default:
		words.FailedInModel.Add(1)
	}
}

// countTime follows that reply.
func (s *server) countTime(t tally, took, now time.Duration) {
	table := s.endpoint.Table
	table.BusyNanos.Add(int64(took))
	table.EndExecution(t.rows, took)
	table.Statistics.LastCall.Set(uint64(poll.UnixNanos(now)))
	if t.failed {
		table.Statistics.FailedNanos.Add(int64(t.waited + took))
		return
	}
	table.Statistics.QueueNanos.Add(int64(t.waited))
	table.Statistics.ComputeNanos.Add(int64(took))
}

// countDrop counts a call that ends with no start.
func (c *call) countDrop(cause error) {
	words := &c.server.endpoint.Table.Statistics
	if c.peer.closed {
		return // its handle may send it elsewhere
	}
	if code := fault.Code(cause); code == codes.Canceled || code == codes.DeadlineExceeded {
		words.Cancelled.Add(1)
	} else {
		words.Rejected.Add(1)
	}
	if c.arrivedAt != 0 {
		words.FailedNanos.Add(int64(poll.Now() - c.arrivedAt + c.inputs.Waited()))
	}
}
