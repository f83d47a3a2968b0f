// Package modelmetrics holds the Prometheus metrics that models make for themselves.
// Processes that name the same family and labels share one metric, which lasts until
// the last of them has ended.
package modelmetrics

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/model"
)

const maxMetrics = 10_000 // of one process

// Store is a [prometheus.Collector]. It is safe for concurrent use.
type Store struct {
	mu       sync.Mutex
	families map[string]*family
}

type family struct {
	help, kind string
	owners     int
	metrics    map[string]*metric // by their labels
}

type metric struct {
	prometheus.Metric
	family *family
	labels string
	owners int
}

// New returns an empty store.
func New() *Store { return &Store{families: map[string]*family{}} }

// Describe sends nothing, since the metrics are not known in advance.
func (*Store) Describe(chan<- *prometheus.Desc) {}

// Collect implements [prometheus.Collector].
func (s *Store) Collect(out chan<- prometheus.Metric) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range s.families {
		for _, m := range f.metrics {
			out <- m.Metric
		}
	}
}

// Owner is one process's hold on its metrics.
type Owner struct {
	store    *Store
	families map[string]*family
	metrics  []*metric
	numbers  map[*metric]int
}

// NewOwner returns one that holds nothing. Follow it with [Owner.Close].
func (s *Store) NewOwner() *Owner {
	return &Owner{store: s, families: map[string]*family{}, numbers: map[*metric]int{}}
}

// Close drops what no other process holds.
func (o *Owner) Close() {
	o.store.mu.Lock()
	defer o.store.mu.Unlock()
	for _, m := range o.metrics {
		if m.owners--; m.owners == 0 {
			delete(m.family.metrics, m.labels)
		}
	}
	for name, f := range o.families {
		if f.owners--; f.owners == 0 {
			delete(o.store.families, name)
		}
	}
}

// Request is one call of a model. Numbers are text, since JSON has no NaN.
type Request struct {
	Action           string // family, metric, increment, set, observe or value
	Name, Help, Kind string
	Labels           map[string]string
	Buckets          []string
	Number           int // of a metric, as "metric" returned it
	Value            string
}

// Do returns a new metric's number, or a value as text.
func (o *Owner) Do(r Request) (any, error) {
	o.store.mu.Lock()
	defer o.store.mu.Unlock()
	if r.Action == "family" || r.Action == "metric" {
		f, err := o.family(r)
		if err != nil || r.Action == "family" {
			return nil, err
		}
		return o.metric(f, r)
	}
	value, err := strconv.ParseFloat(r.Value, 64)
	if err != nil || r.Number < 0 || r.Number >= len(o.metrics) {
		return nil, fmt.Errorf("there is no metric %d, or %q is not a number", r.Number, r.Value)
	}
	value, err = o.metrics[r.Number].apply(r.Action, value)
	return fmt.Sprint(value), err
}

func (o *Owner) family(r Request) (*family, error) {
	f := o.store.families[r.Name]
	switch {
	case !model.LegacyValidation.IsValidMetricName(r.Name):
		return nil, fmt.Errorf("%.100q is not a Prometheus metric name", r.Name)
	case strings.HasPrefix(r.Name, "nv_inference_") || strings.HasPrefix(r.Name, "tensorduct_"):
		return nil, fmt.Errorf("metric %q has a prefix that is the daemon's", r.Name)
	case len(o.families) == maxMetrics && o.families[r.Name] == nil:
		return nil, fmt.Errorf("the limit of %d metric families is reached", maxMetrics)
	case f == nil:
		f = &family{help: r.Help, kind: r.Kind, metrics: map[string]*metric{}}
		o.store.families[r.Name] = f
	case f.kind != r.Kind:
		return nil, fmt.Errorf("metric %q is already a %s", r.Name, f.kind)
	}
	if o.families[r.Name] == nil {
		o.families[r.Name] = f
		f.owners++
	}
	return f, nil
}

func (o *Owner) metric(f *family, r Request) (number int, err error) {
	labels := fmt.Sprintf("%q", r.Labels) // in order of key
	m := f.metrics[labels]
	if number, held := o.numbers[m]; held {
		return number, nil
	} else if len(o.metrics) == maxMetrics {
		return 0, fmt.Errorf("the limit of %d metrics is reached", maxMetrics)
	} else if m == nil {
		m = &metric{family: f, labels: labels}
		if m.Metric, err = f.newMetric(r); err != nil {
			return 0, fmt.Errorf("metric %q: %w", r.Name, err)
		}
		f.metrics[labels] = m
	}
	m.owners++
	o.numbers[m], o.metrics = len(o.metrics), append(o.metrics, m)
	return o.numbers[m], nil
}

func (f *family) newMetric(r Request) (prometheus.Metric, error) {
	for label := range r.Labels {
		if !model.LegacyValidation.IsValidLabelName(label) || strings.HasPrefix(label, "__") || label == "le" && f.kind == "histogram" {
			return nil, fmt.Errorf("%.100q cannot be a label's name", label)
		}
	}
	options := prometheus.Opts{Name: r.Name, Help: f.help, ConstLabels: r.Labels}
	switch {
	case (f.kind == "histogram") != (r.Buckets != nil):
		return nil, errors.New("a histogram needs buckets, and no other kind has any")
	case f.kind == "counter":
		return prometheus.NewCounter(prometheus.CounterOpts(options)), nil
	case f.kind == "gauge":
		return prometheus.NewGauge(prometheus.GaugeOpts(options)), nil
	}
	var bounds []float64
	for _, text := range r.Buckets {
		bound, err := strconv.ParseFloat(text, 64)
		if err != nil || math.IsNaN(bound) || len(bounds) > 0 && bound <= bounds[len(bounds)-1] {
			return nil, errors.New("its buckets must be numbers in increasing order")
		}
		bounds = append(bounds, bound)
	}
	if len(bounds) == 0 {
		bounds = []float64{math.Inf(1)} // none would mean the library's own
	}
	return prometheus.NewHistogram(prometheus.HistogramOpts{Name: r.Name, Help: f.help, ConstLabels: r.Labels, Buckets: bounds}), nil
}

func (m *metric) apply(action string, value float64) (float64, error) {
	switch m.family.kind + " " + action {
	case "counter increment":
		if !(value >= 0) {
			return 0, fmt.Errorf("a counter cannot be incremented by %v", value)
		}
		m.Metric.(prometheus.Counter).Add(value)
	case "gauge increment":
		m.Metric.(prometheus.Gauge).Add(value)
	case "gauge set":
		m.Metric.(prometheus.Gauge).Set(value)
	case "histogram observe":
		m.Metric.(prometheus.Histogram).Observe(value)
	case "counter value", "gauge value":
		var reading dto.Metric
		err := m.Write(&reading)
		return reading.GetCounter().GetValue() + reading.GetGauge().GetValue(), err
	default:
		return 0, fmt.Errorf("a %s has no %s", m.family.kind, action)
	}
	return 0, nil
}
