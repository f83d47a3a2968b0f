package main

import (
	"time"

	"github.com/tensorduct/tensorduct/internal/counters"
	controlpb "github.com/tensorduct/tensorduct/proto"
)

// sample is a status, and when it was taken.
type sample struct {
	*controlpb.StatusResponse
	at time.Time
}

// trafficReport is what went over one or more links between two samples. If no call
// ended then, its percentiles cover the links' whole lives.
type trafficReport struct {
	CallsPerSec float64 `json:"calls_per_s"`
	BytesPerSec float64 `json:"bytes_per_s"`
	P50Nanos    int64   `json:"p50_ns"`
	P90Nanos    int64   `json:"p90_ns"`
	P99Nanos    int64   `json:"p99_ns"`

	recent, ever []uint64 // latencies
}

func (t *trafficReport) add(other trafficReport) {
	t.CallsPerSec, t.BytesPerSec = t.CallsPerSec+other.CallsPerSec, t.BytesPerSec+other.BytesPerSec
	t.recent, t.ever = addCounts(t.recent, other.recent), addCounts(t.ever, other.ever)
	latencies := t.recent
	if counters.Percentile(latencies, 1) == 0 {
		latencies = t.ever
	}
	at := func(fraction float64) int64 { return int64(counters.Percentile(latencies, fraction)) }
	t.P50Nanos, t.P90Nanos, t.P99Nanos = at(0.5), at(0.9), at(0.99)
}

func addCounts(sum, counts []uint64) []uint64 {
	sum = append(sum, make([]uint64, max(len(counts)-len(sum), 0))...)
	for i, count := range counts {
		sum[i] += count
	}
	return sum
}

// holderReport is who has had a tensor the longest.
type holderReport struct {
	PID      int32 `json:"pid"`
	AgeNanos int64 `json:"age_ns"`
}

// older takes nil for none.
func older(a, b *holderReport) *holderReport {
	if a == nil || b != nil && b.AgeNanos > a.AgeNanos {
		return b
	}
	return a
}

// linkFigures are the same at both ends of a link.
type linkFigures struct {
	trafficReport
	Oldest *holderReport `json:"oldest_tensor"`

	inFlight uint64 // at whichever end has more
}

func (f *linkFigures) add(other linkFigures) {
	f.trafficReport.add(other.trafficReport)
	f.Oldest = older(f.Oldest, other.Oldest)
}

// measure returns each link's figures, by its id. before may be the zero sample.
func measure(before, now sample) map[uint64]linkFigures {
	earlier, figures := map[uint64]*controlpb.LinkCounters{}, map[uint64]linkFigures{}
	for _, backend := range before.GetBackends() {
		for _, link := range backend.GetCounters().GetLinks() {
			earlier[link.GetLinkId()] = link
		}
	}
	add := func(link *controlpb.LinkCounters, end linkFigures) {
		if since := link.GetOldestLeaseNs(); since != 0 && link.GetLentBytes() > 0 {
			end.Oldest = &holderReport{link.GetPeerPid(), max(now.at.UnixNano()-since, 0)}
		}
		sum := figures[link.GetLinkId()]
		sum.add(end)
		sum.inFlight = max(sum.inFlight, link.GetInFlight())
		figures[link.GetLinkId()] = sum
	}
	for _, backend := range now.GetBackends() {
		for _, link := range backend.GetCounters().GetLinks() {
			traffic := trafficReport{ever: link.GetLatencies()}
			if before.StatusResponse != nil {
				traffic = between(earlier[link.GetLinkId()], link, now.at.Sub(before.at).Seconds())
			}
			add(link, linkFigures{trafficReport: traffic})
		}
	}
	for _, model := range now.GetModels() {
		for _, instance := range model.GetInstances() {
			for _, link := range instance.GetCounters().GetLinks() {
				add(link, linkFigures{})
			}
		}
	}
	return figures
}

func between(before, now *controlpb.LinkCounters, seconds float64) trafficReport {
	t := trafficReport{
		CallsPerSec: float64(gain(before.GetCalls(), now.GetCalls())) / seconds,
		BytesPerSec: float64(gain(before.GetPayloadBytes(), now.GetPayloadBytes())) / seconds,
		recent:      addCounts(nil, now.GetLatencies()), ever: now.GetLatencies(),
	}
	for i, count := range before.GetLatencies()[:min(len(t.recent), len(before.GetLatencies()))] {
		t.recent[i] = gain(count, t.recent[i])
	}
	return t
}

// gain is never negative, though a reading is not a snapshot.
func gain(before, now uint64) uint64 { return now - min(before, now) }
