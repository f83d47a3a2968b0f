// Package stats keeps the figures of Triton's statistics extension for each version of each
// model: counts and times of the requests that came through the door, and of calls from other
// models.
package stats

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

// Registry has the figures of all models. The figures outlast a reload. The zero Registry is
// empty, and is safe for concurrent use.
type Registry struct {
	mu       sync.Mutex
	versions map[versionKey]*Version
}

type versionKey struct{ model, number string }

// Of returns the figures of a model's version, which start at zero.
func (r *Registry) Of(model, number string) *Version {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.versions == nil {
		r.versions = map[versionKey]*Version{}
	}
	key := versionKey{model, number}
	if r.versions[key] == nil {
		r.versions[key] = &Version{versionKey: key, batches: map[int64]*batchStats{}}
	}
	return r.versions[key]
}

// Version has the figures of one version of a model. A Version is safe for concurrent use.
type Version struct {
	versionKey
	Pending atomic.Int64 // requests that are sent, with no response yet

	mu            sync.Mutex
	last          time.Time
	succeeded     uint64
	failed        Failures
	rows          uint64
	success, fail time.Duration
	queue         time.Duration
	phases
	batches map[int64]*batchStats // by rows

	callers, stubs readings // the latest readings; see inner.go
}

type phases struct{ input, infer, output time.Duration }

// batchStats counts each request as its share of an execution.
type batchStats struct {
	executions float64
	phases
}

// Record counts a request that has just ended.
func (s *Version) Record(o Outcome) {
	now := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.last = now
	away := o.Answered.Sub(o.Submitted)
	p := phases{o.Submitted.Sub(o.Arrived), min(cmp.Or(o.Timing.Busy, away), away), now.Sub(o.Answered)}
	if o.Code == codes.OK {
		s.succeeded++
		s.rows += uint64(o.Rows)
		s.success += now.Sub(o.Arrived)
		s.queue += away - p.infer
		s.phases = phases{s.input + p.input, s.infer + p.infer, s.output + p.output}
	} else {
		reason := o.reason()
		s.failed[reason]++
		s.fail += now.Sub(o.Arrived)
		if reason != inBackend {
			return // the model did not run
		}
	}

	rows := min(max(int64(o.Timing.BatchRows), o.Rows), max(o.MaxBatchRows, 1))
	b, calls := s.batch(rows), max(o.Timing.BatchCalls, 1)
	b.executions += 1 / float64(calls)
	b.phases = phases{b.input + p.input, b.infer + p.infer/time.Duration(calls), b.output + p.output}
}

func (s *Version) batch(rows int64) *batchStats {
	if s.batches[rows] == nil {
		s.batches[rows] = new(batchStats)
	}
	return s.batches[rows]
}

// Read returns the figures as the protocol has them, and the failures by reason.
func (s *Version) Read() (*tritonpb.ModelStatistics, Failures) {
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
	report := &tritonpb.ModelStatistics{Name: s.model, Version: s.number, InferenceCount: s.rows, InferenceStats: &tritonpb.InferStatistics{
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
