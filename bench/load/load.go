// Package load measures a user's own model, over a direct link and on another KServe server.
// docs/benchmark.md gives the method.
package load

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tensorduct/tensorduct/tensor"
)

const (
	warmUpShare = 10      // of the duration
	maxSamples  = 4 << 20 // of a run, which ends early with that many
)

// Work is the one request that is sent again and again.
type Work struct {
	Model   string
	Inputs  []tensor.Tensor
	Outputs []string
	Params  map[string]any
}

// Server is one way to call the model. It is safe for concurrent use.
type Server interface {
	// Sample makes one call, and returns copies of its outputs.
	Sample(ctx context.Context) ([]tensor.Tensor, error)
	call(ctx context.Context) error
	// totals returns figures that grow with every call.
	totals(ctx context.Context) (totals, error)
}

type totals struct {
	calls        int64 // that the times cover
	queue, model time.Duration
	copiedBytes  int64 // -1 if it is not known
}

// Row is the result for one server and concurrency. The last three times are means,
// and add up to the mean latency; they are absent if the server does not say.
type Row struct {
	Server         string  `json:"server"`
	Concurrency    int     `json:"concurrency"`
	CallsPerSec    float64 `json:"calls_per_s"`
	P50Nanos       int64   `json:"p50_ns"`
	P90Nanos       int64   `json:"p90_ns"`
	P99Nanos       int64   `json:"p99_ns"`
	CopiedBytes    *int64  `json:"copied_bytes_per_call,omitempty"`
	QueueNanos     *int64  `json:"queue_ns,omitempty"`
	ModelNanos     *int64  `json:"model_ns,omitempty"`
	TransportNanos *int64  `json:"transport_ns,omitempty"`
}

// Measure keeps a number of calls in flight for a duration, after a warm-up.
func Measure(ctx context.Context, name string, s Server, concurrency int, duration time.Duration) (Row, error) {
	row := Row{Server: name, Concurrency: concurrency}
	if _, err := drive(ctx, s, concurrency, duration/warmUpShare); err != nil {
		return row, err
	}
	before, err := s.totals(ctx)
	if err != nil {
		return row, err
	}
	start := time.Now()
	latencies, err := drive(ctx, s, concurrency, duration)
	if err != nil {
		return row, err
	}
	calls := int64(len(latencies))
	row.CallsPerSec = float64(calls) / time.Since(start).Seconds()
	after, err := s.totals(ctx)
	var sum time.Duration
	for _, latency := range latencies {
		sum += latency
	}
	slices.Sort(latencies)
	row.P50Nanos, row.P90Nanos, row.P99Nanos = int64(latencies[calls/2]), int64(latencies[calls*9/10]), int64(latencies[calls*99/100])
	if after.copiedBytes >= 0 {
		row.CopiedBytes = new((after.copiedBytes - before.copiedBytes) / calls)
	}
	if timed := after.calls - before.calls; timed > 0 {
		queue, model := int64(after.queue-before.queue)/timed, int64(after.model-before.model)/timed
		row.QueueNanos, row.ModelNanos, row.TransportNanos = &queue, &model, new(max(int64(sum)/calls-queue-model, 0))
	}
	return row, err
}

// drive returns the latency of every call. Each caller makes at least one.
func drive(ctx context.Context, s Server, concurrency int, duration time.Duration) ([]time.Duration, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	latencies, start := make([][]time.Duration, concurrency), time.Now()
	var callers sync.WaitGroup
	for i := range latencies {
		callers.Go(func() {
			var own []time.Duration
			for began := time.Since(start); len(own) == 0 || began < duration && len(own) < maxSamples/concurrency; {
				if err := s.call(ctx); err != nil {
					fail(err)
					return
				}
				ended := time.Since(start)
				own, began = append(own, ended-began), ended
			}
			latencies[i] = own
		})
	}
	callers.Wait()
	if err := context.Cause(ctx); err != nil {
		return nil, fmt.Errorf("with %d in flight: %w", concurrency, err)
	}
	return slices.Concat(latencies...), nil
}
