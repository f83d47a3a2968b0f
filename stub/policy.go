package stub

import (
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/counters"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/schema"
)

// Queue says how a model's calls wait while all its handlers are busy, which needs [WithConcurrency].
// The zero Queue is first come, first served, with no limit. Order and limits are exact among the
// calls of one handle, and each handle has the limits to itself.
type Queue struct {
	// MaxBatchRows, if not 0, has the statistics count the first dimension of a call's first input, up to this, as its rows.
	MaxBatchRows int
	// PreserveOrdering has a handle's calls end in the order in which they were made.
	PreserveOrdering bool
	// A call's parameter "priority" chooses a level from 1, the most urgent, to PriorityLevels.
	// Any other call has the level DefaultPriority.
	PriorityLevels, DefaultPriority int
	// Policies has the limits of each level. Those under the key 0 are for all other levels.
	Policies map[int]QueuePolicy
}

// QueuePolicy limits the calls that wait at one priority level. A call that is rejected fails with Unavailable.
type QueuePolicy struct {
	// MaxCalls, if not 0, rejects a call that finds this many waiting.
	MaxCalls int
	// Timeout, if not 0, rejects a call that has waited for this long.
	Timeout time.Duration
	// CallerTimeouts lets a call's parameter "timeout", in microseconds, shorten the wait.
	CallerTimeouts bool
	// Delay puts a call that has timed out behind the others of its level, and does not reject it.
	Delay bool
}

// WithQueue sets how calls wait. Give all instances of a model the same.
func WithQueue(queue Queue) Option { return func(o *options) { o.queue = &queue } }

// WithSequences keeps the calls of each sequence in one instance, where they run one at a time, in order,
// and share a [State]. A caller names a sequence with the parameter "sequence_id", an integer or a string, and sets
// "sequence_start" on the first call and "sequence_end" on the last.
//
// An instance has at most maxLive sequences, and further ones wait for a place. A sequence expires once it
// has had no call for maxIdle. When Serve's context ends, live sequences may go on for the drain timeout.
func WithSequences(maxLive int, maxIdle time.Duration) Option {
	return func(o *options) { o.sequences = &sequences{seats: maxLive, maxIdle: maxIdle} }
}

// scheduling returns what the options declare.
func (o *options) scheduling() (schema.Scheduling, error) {
	q := o.queue
	s := schema.Scheduling{
		MaxBatchRows: int64(q.MaxBatchRows), PreserveOrdering: q.PreserveOrdering,
		Levels: uint64(q.PriorityLevels), DefaultLevel: uint64(q.DefaultPriority), Policies: map[uint64]schema.Policy{},
		CallersHold: q.PriorityLevels > 1 || len(q.Policies) > 0 || o.sequences != nil, Sequences: o.sequences != nil,
	}
	if q.MaxBatchRows < 0 || q.DefaultPriority < min(q.PriorityLevels, 1) || q.DefaultPriority > q.PriorityLevels || q.PriorityLevels < 0 {
		return s, fault.New(codes.InvalidArgument, "the queue has %d as its MaxBatchRows, and the DefaultPriority %d of %d PriorityLevels",
			q.MaxBatchRows, q.DefaultPriority, q.PriorityLevels)
	}
	for level, policy := range q.Policies {
		if level < 0 || level > q.PriorityLevels || policy.MaxCalls < 0 || policy.Timeout < 0 {
			return s, fault.New(codes.InvalidArgument, "the queue's policy for level %d has a negative limit, or is not for one of its %d levels", level, q.PriorityLevels)
		}
		s.Policies[uint64(level)] = schema.Policy(policy)
	}
	if o.sequences == nil {
		return s, nil
	}
	if o.sequences.seats < 1 || o.sequences.seats > counters.MaxSeats || o.sequences.maxIdle <= 0 {
		return s, fault.New(codes.InvalidArgument, "sequences need a maxLive from 1 to %d, and a maxIdle above 0", counters.MaxSeats)
	}
	if len(s.Policies) == 0 {
		s.Policies[0] = schema.Policy{CallerTimeouts: true} // for the wait for a seat
	}
	return s, nil
}
