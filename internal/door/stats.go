package door

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/tritonpb"
)

// stats are one model version's figures for the requests that came through the doors,
// and from other models. They are safe for concurrent use.
type stats struct {
	pending atomic.Int64 // sent, with no response yet

	mu            sync.Mutex
	last          time.Time
	succeeded     uint64
	failed        [len(failureReasons)]uint64
	rows          uint64
	success, fail time.Duration
	queue         time.Duration
	phases
	batches map[int64]*batchStats // by rows

	callers, stubs readings // the last, see inner.go
}

type phases struct{ input, infer, output time.Duration }

// batchStats counts each request as its share of an execution.
type batchStats struct {
	executions float64
	phases
}

var failureReasons = [...]string{"REJECTED", "CANCELED", "BACKEND", "OTHER"}

func failureReason(c *call, code codes.Code) string {
	switch {
	case c.ctx.Err() != nil:
		return "CANCELED"
	case code == codes.Unavailable || code == codes.ResourceExhausted:
		return "REJECTED"
	case !c.answered.IsZero():
		return "BACKEND"
	}
	return "OTHER"
}

func (s *stats) record(c *call, code codes.Code) {
	now := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.last = now
	away := c.answered.Sub(c.submitted)
	p := phases{c.submitted.Sub(c.arrived), min(cmp.Or(c.timing.Busy, away), away), now.Sub(c.answered)}
	if code == codes.OK {
		s.succeeded++
		s.rows += uint64(c.rows)
		s.success += now.Sub(c.arrived)
		s.queue += away - p.infer
		s.phases = phases{s.input + p.input, s.infer + p.infer, s.output + p.output}
	} else {
		reason := failureReason(c, code)
		s.failed[slices.Index(failureReasons[:], reason)]++
		if s.fail += now.Sub(c.arrived); reason != "BACKEND" {
			return
		}
	}

	rows := min(max(int64(c.timing.BatchRows), c.rows), max(int64(c.declared.config.GetMaxBatchSize()), 1))
	b, calls := s.batch(rows), max(c.timing.BatchCalls, 1)
	b.executions += 1 / float64(calls)
	b.phases = phases{b.input + p.input, b.infer + p.infer/time.Duration(calls), b.output + p.output}
}

func (s *stats) batch(rows int64) *batchStats {
	if s.batches[rows] == nil {
		s.batches[rows] = new(batchStats)
	}
	return s.batches[rows]
}

// read also returns the failures by reason.
func (s *stats) read(name, version string) (*tritonpb.ModelStatistics, [len(failureReasons)]uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	duration := func(count uint64, total time.Duration) *tritonpb.StatisticDuration {
		return &tritonpb.StatisticDuration{Count: count, Ns: uint64(total)}
	}
	var failed uint64
	for _, count := range s.failed {
		failed += count
	}
	n := s.succeeded
	report := &tritonpb.ModelStatistics{Name: name, Version: version, InferenceCount: s.rows, InferenceStats: &tritonpb.InferStatistics{
		Success: duration(n, s.success), Fail: duration(failed, s.fail), Queue: duration(n, s.queue),
		ComputeInput: duration(n, s.input), ComputeInfer: duration(n, s.infer), ComputeOutput: duration(n, s.output),
		CacheHit: duration(0, 0), CacheMiss: duration(0, 0),
	}}
	if !s.last.IsZero() {
		report.LastInference = uint64(s.last.UnixMilli())
	}
	for _, rows := range slices.Sorted(maps.Keys(s.batches)) {
		b := s.batches[rows]
		n := uint64(math.Round(b.executions))
		report.ExecutionCount += n
		report.BatchStats = append(report.BatchStats, &tritonpb.InferBatchStatistics{
			BatchSize: uint64(rows), ComputeInput: duration(n, b.input), ComputeInfer: duration(n, b.infer), ComputeOutput: duration(n, b.output),
		})
	}
	return report, s.failed
}
