package stats

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tensorduct/tensorduct/internal/tritonpb"
)

const firstResponseFamily = "nv_inference_first_response_histogram_ms"

// Latencies says which kinds of metric show how long requests take. The zero Latencies is the counters alone.
type Latencies struct {
	NoCounters, Summaries, Histograms bool
	quantiles                         map[float64]float64 // with their errors
}

// ParseLatencies takes settings as Triton's --metrics-config does.
func ParseLatencies(settings []string) (l Latencies, err error) {
	counters := true
	switches := map[string]*bool{"counter_latencies": &counters, "summary_latencies": &l.Summaries, "histogram_latencies": &l.Histograms}
	l.quantiles = map[float64]float64{0.5: 0.05, 0.9: 0.01, 0.95: 0.001, 0.99: 0.001, 0.999: 0.001}
	for _, setting := range settings {
		switch key, value, _ := strings.Cut(setting, "="); {
		case key == "summary_quantiles":
			l.quantiles, err = parseQuantiles(value)
		case switches[key] != nil:
			*switches[key], err = strconv.ParseBool(value)
		default:
			return l, fmt.Errorf("%.100q is not counter_latencies, summary_latencies, histogram_latencies or summary_quantiles", key)
		}
		if err != nil {
			return l, fmt.Errorf("%.100q: %w", setting, err)
		}
	}
	l.NoCounters = !counters
	return l, nil
}

func parseQuantiles(text string) (map[float64]float64, error) {
	quantiles := map[float64]float64{}
	for pair := range strings.SplitSeq(text, ",") {
		var quantile, tolerance float64
		_, err := fmt.Sscanf(pair+"\n", "%g:%g\n", &quantile, &tolerance)
		if inRange := quantile >= 0 && quantile <= 1 && tolerance >= 0 && tolerance <= 1; err != nil || !inRange {
			return nil, fmt.Errorf("%.50q is not QUANTILE:ERROR, each from 0 to 1", pair)
		}
		quantiles[quantile] = tolerance
	}
	return quantiles, nil
}

// summarised are the stages of a request, in the order of [Outcome.stages].
var summarised = [...]string{"request", "queue", "compute_input", "compute_infer", "compute_output"}

func (o *Outcome) stages(now time.Time) [len(summarised)]time.Duration {
	inModel := o.Answered.Sub(o.Submitted)
	busy := inModel // a decoupled call is all in the model
	if o.Busy > 0 {
		busy = min(o.Busy, inModel)
	}
	return [...]time.Duration{now.Sub(o.Arrived), inModel - busy, o.Submitted.Sub(o.Arrived), busy, now.Sub(o.Answered)}
}

// distributions are the summaries and the histogram of one version. Its lock guards them.
type distributions struct {
	summaries     []prometheus.Summary // by stage
	firstResponse prometheus.Histogram
	config        *tritonpb.ModelConfig // that the buckets are from
	buckets       []float64
}

// observe needs the lock.
func (s *Version) observe(o *Outcome, now time.Time) {
	l, d := s.registry.Latencies, &s.distributions
	if l.Summaries {
		for i, took := range o.stages(now) {
			if i == len(d.summaries) {
				d.summaries = append(d.summaries, prometheus.NewSummary(prometheus.SummaryOpts{
					Name: "nv_inference_" + summarised[i] + "_summary_us", Help: "The time of requests through the doors that succeeded",
					ConstLabels: s.labels(), Objectives: l.quantiles, MaxAge: time.Minute,
				}))
			}
			d.summaries[i].Observe(float64(took) / float64(time.Microsecond))
		}
	}
	if l.Histograms {
		if d.config != o.Config {
			s.useBuckets(o.Config)
		}
		d.firstResponse.Observe(float64(o.FirstAnswered.Sub(o.Arrived)) / float64(time.Millisecond))
	}
}

func (s *Version) labels() prometheus.Labels {
	return prometheus.Labels{"model": s.model, "version": s.number}
}

// useBuckets starts the histogram again if a config has other buckets than the config before.
func (s *Version) useBuckets(config *tritonpb.ModelConfig) {
	buckets := []float64{100, 500, 2000, 5000}
	for _, control := range config.GetModelMetrics().GetMetricControl() {
		own := slices.DeleteFunc(slices.Clone(control.GetHistogramOptions().GetBuckets()), math.IsNaN)
		if control.GetMetricIdentifier().GetFamily() == firstResponseFamily && len(own) > 0 {
			slices.Sort(own)
			buckets = slices.Compact(own)
		}
	}
	d := &s.distributions
	d.config = config
	if !slices.Equal(buckets, d.buckets) {
		d.buckets, d.firstResponse = buckets, prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: firstResponseFamily, Help: "The time from a request's arrival at a door to its first response", ConstLabels: s.labels(), Buckets: buckets,
		})
	}
}

// Distributions returns the summaries and the histogram that have had a request.
func (s *Version) Distributions() (metrics []prometheus.Metric) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, summary := range s.summaries {
		metrics = append(metrics, summary)
	}
	if s.firstResponse != nil {
		metrics = append(metrics, s.firstResponse)
	}
	return metrics
}
