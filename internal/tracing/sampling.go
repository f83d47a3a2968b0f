package tracing

import (
	"fmt"
	"maps"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
)

// The names of the settings that clients may change.
const (
	levelKey = "trace_level"
	rateKey  = "trace_rate"
	countKey = "trace_count"
)

const unlimited = -1

// sampling decides which requests are traced.
type sampling struct {
	on    bool
	rate  int64 // every so many requests; 0 for only those with a traceparent
	count int64 // traces left, or unlimited
	seen  int64
}

func (s *sampling) set(key string, values []string) (err error) {
	text := strings.ToUpper(strings.Join(values, ","))
	number, notNumber := strconv.ParseInt(text, 10, 64)
	switch {
	case key == levelKey && (text == "OFF" || text == "TIMESTAMPS"):
		s.on = text == "TIMESTAMPS"
	case key == levelKey:
		return fmt.Errorf("the level is %.50q; it must be OFF or TIMESTAMPS", text)
	case key == rateKey && notNumber == nil && number >= 0:
		s.rate = number
	case key == countKey && notNumber == nil && number >= unlimited:
		s.count = number
	case key == rateKey || key == countKey:
		return fmt.Errorf("%.50q is no %s", text, key)
	default:
		return fmt.Errorf("%.50q cannot be set; %s, %s and %s can", key, levelKey, rateKey, countKey)
	}
	return nil
}

func (s *sampling) report() map[string][]string {
	level := "OFF"
	if s.on {
		level = "TIMESTAMPS"
	}
	return map[string][]string{
		levelKey: {level}, rateKey: {strconv.FormatInt(s.rate, 10)}, countKey: {strconv.FormatInt(s.count, 10)},
		"trace_mode": {"opentelemetry"},
	}
}

// takes counts a request. A request that comes with a traceparent is outside the rate and the count.
func (s *sampling) takes(hasParent bool) bool {
	if !s.on || hasParent {
		return s.on
	}
	s.seen++
	if s.rate == 0 || s.seen%s.rate != 0 || s.count == 0 {
		return false
	}
	if s.count != unlimited {
		s.count--
	}
	return true
}

// modelSampling is the sampling of a model that has settings of its own, and takes the rest from the daemon's.
type modelSampling struct {
	sampling
	own map[string]bool // by key
}

// Configure changes a model's settings, or the daemon's if model is empty, and returns them. A key
// with no values goes back to the daemon's setting, or to the flags'. After an error nothing has changed.
func (t *Tracer) Configure(model string, changes map[string][]string) (map[string][]string, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	next, fallback := modelSampling{t.sampling, map[string]bool{}}, t.initial.report()
	if model != "" {
		fallback = t.sampling.report()
	}
	if known := t.models[model]; known != nil {
		next = modelSampling{known.sampling, maps.Clone(known.own)}
	}
	for key, values := range changes {
		next.own[key] = true
		if len(values) == 0 {
			values = fallback[key]
			delete(next.own, key)
		}
		if err := next.set(key, values); err != nil {
			return nil, fault.With(codes.InvalidArgument, err)
		}
	}
	switch {
	case model == "":
		t.sampling = next.sampling
		t.passOn(changes)
	case len(next.own) == 0:
		delete(t.models, model)
	default:
		t.models[model] = &next
	}
	return next.report(), nil
}

// passOn gives the daemon's changed settings to the models that have none of their own. It needs the lock.
func (t *Tracer) passOn(changes map[string][]string) {
	report := t.sampling.report()
	for _, m := range t.models {
		for key := range changes {
			if !m.own[key] {
				_ = m.set(key, report[key]) // the daemon's value is valid
			}
		}
	}
}

func (t *Tracer) takes(model string, hasParent bool) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if m := t.models[model]; m != nil {
		return m.takes(hasParent)
	}
	return t.sampling.takes(hasParent)
}
