// Package stats has the figures of Triton's statistics extension for each version of each model.
// A model's instances count every caller's calls. The door adds what only the door sees: the requests
// that it refused, and its own time before and after a call.
package stats

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/supervisor/roster"
	"github.com/tensorduct/tensorduct/internal/tritonpb"
	controlpb "github.com/tensorduct/tensorduct/proto"
)

// Registry has the figures of all models. The figures outlast a reload. The zero Registry is
// empty, and is safe for concurrent use.
type Registry struct {
	Latencies Latencies // not to be changed once the registry is in use

	reading atomic.Pointer[map[string]*controlpb.Statistics] // the latest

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
		r.versions[key] = &Version{versionKey: key, registry: r}
	}
	return r.versions[key]
}

// Update takes in what the models' instances have counted.
func (r *Registry) Update(status *controlpb.StatusResponse) {
	r.reading.Store(new(status.GetStatistics()))
}

// Version has the figures of one version of a model. A Version is safe for concurrent use.
type Version struct {
	versionKey
	registry *Registry

	mu            sync.Mutex
	refused       Failures
	refusedTime   time.Duration
	input, output time.Duration // the door's own, for requests that succeeded
	distributions
}

// Record counts the door's part in a request that has just ended.
func (s *Version) Record(o Outcome) {
	now := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case o.Code == codes.OK:
		s.input += o.Submitted.Sub(o.Arrived)
		s.output += now.Sub(o.Answered)
		s.observe(&o, now)
	case o.Answered.IsZero():
		s.refused[o.reason()]++
		s.refusedTime += now.Sub(o.Arrived)
	}
}

// counted returns what the version's instances had counted at the latest [Registry.Update], or nil.
func (s *Version) counted() *controlpb.Statistics {
	reading := s.registry.reading.Load()
	if reading == nil {
		return nil
	}
	counted := (*reading)[s.model+":"+s.number]
	if counted == nil && s.number == roster.IndependentVersion {
		return (*reading)[s.model]
	}
	return counted
}

// Waiting returns the calls that had not started at the latest [Registry.Update].
func (s *Version) Waiting() uint64 { return s.counted().GetPending() }

// Read returns the figures as the protocol has them, and the failures by reason.
func (s *Version) Read() (*tritonpb.ModelStatistics, Failures) {
	s.mu.Lock()
	defer s.mu.Unlock()
	duration := func(count, nanos uint64) *tritonpb.StatisticDuration {
		return &tritonpb.StatisticDuration{Count: count, Ns: nanos}
	}
	c, failures := s.counted(), s.refused
	failures[rejected] += c.GetRejected()
	failures[canceled] += c.GetCancelled()
	failures[inBackend] += c.GetFailedInModel()
	var failed uint64
	for _, count := range failures {
		failed += count
	}
	n, input, output := c.GetSucceeded(), uint64(s.input), uint64(s.output)
	report := &tritonpb.ModelStatistics{
		Name: s.model, Version: s.number, InferenceCount: c.GetRows(), LastInference: uint64(c.GetLastCallNs() / 1e6),
		InferenceStats: &tritonpb.InferStatistics{
			Success: duration(n, input+c.GetQueueNs()+c.GetComputeNs()+output), Fail: duration(failed, c.GetFailedNs()+uint64(s.refusedTime)),
			Queue: duration(n, c.GetQueueNs()), ComputeInput: duration(n, input), ComputeInfer: duration(n, c.GetComputeNs()), ComputeOutput: duration(n, output),
			CacheHit: duration(0, 0), CacheMiss: duration(0, 0),
		},
	}
	for _, e := range c.GetExecutions() {
		report.ExecutionCount += e.GetCount()
	}
	for _, rows := range slices.Sorted(maps.Keys(c.GetExecutions())) {
		e := c.GetExecutions()[rows]
		share := float64(e.GetCount()) / float64(report.GetExecutionCount()) // the door does not know a request's batch
		report.BatchStats = append(report.BatchStats, &tritonpb.InferBatchStatistics{
			BatchSize: uint64(rows), ComputeInfer: duration(e.GetCount(), e.GetNs()),
			ComputeInput: duration(e.GetCount(), uint64(share*float64(input))), ComputeOutput: duration(e.GetCount(), uint64(share*float64(output))),
		})
	}
	return report, failures
}
