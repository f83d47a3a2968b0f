package supervisor

import (
	"fmt"
	"maps"
	"slices"

	"github.com/tensorduct/tensorduct/internal/ensemble"
)

// condition is what decides whether a version is ready, an ensemble's steps included.
type condition struct {
	outage string   // why the version cannot take calls, or ""
	probes []*probe // must all say yes; the answers have no effect on calls
}

// condition needs s.mu held.
func (s *Supervisor) condition(v *Version) condition { return s.conditionWithin(v, nil) }

func (s *Supervisor) conditionWithin(v *Version, ensembles []*Version) (c condition) {
	if len(v.listed) == 0 {
		return condition{outage: "has no ready instance"}
	} else if slices.Contains(ensembles, v) {
		return condition{outage: "is a step of itself"}
	}
	for _, p := range v.listed {
		if probe := p.probe.Load(); probe != nil {
			c.probes = append(c.probes, probe)
		}
	}
	for _, step := range stepsOf(v.Model) {
		name := step.GetModelName()
		inner := condition{outage: "is not loaded"}
		if served := s.served(name, ensemble.StepVersion(step)); served != nil {
			inner = s.conditionWithin(served, append(ensembles, v))
		} else if s.independent[name] {
			continue
		}
		if inner.outage != "" {
			return condition{outage: fmt.Sprintf("has a step %q that %s", name, inner.outage)}
		}
		c.probes = append(c.probes, inner.probes...)
	}
	return c
}

// Ready reports whether the version and its steps have instances that take calls, and whether
// their is_ready methods say yes. Ready waits up to 5 s for those methods.
func (v *Version) Ready() bool {
	v.supervisor.mu.Lock()
	c := v.supervisor.condition(v)
	v.supervisor.mu.Unlock()
	var calls []*probeCall
	for _, probe := range c.probes {
		calls = append(calls, probe.call())
	}
	return c.outage == "" && !slices.ContainsFunc(calls, func(call *probeCall) bool { return !call.wait() })
}

// Independent implements [custody.Supervisor].
func (s *Supervisor) Independent(model string, listed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if listed {
		s.independent[model] = true
	} else {
		delete(s.independent, model)
	}
}

// NotReady implements [custody.Supervisor], and waits only for an instance's first is_ready.
func (s *Supervisor) NotReady() string {
	var missed []string
	conditions := map[*Version]condition{}
	var versions []*Version
	s.mu.Lock()
	starting := s.starting
	for _, name := range slices.Sorted(maps.Keys(s.slots)) {
		if slot := s.slots[name]; slot.missed {
			missed = append(missed, name)
		} else if slot.current != nil {
			versions = append(versions, slot.current.versions...)
		}
	}
	for _, v := range versions {
		conditions[v] = s.condition(v)
	}
	s.mu.Unlock()
	switch {
	case s.alive.Err() != nil:
		return "it is stopping"
	case starting > 0:
		return fmt.Sprintf("%d of its %d models are still loading", starting, len(s.initial))
	case !s.StrictReadiness:
		return ""
	case len(missed) > 0:
		return fmt.Sprintf("the models %q failed to load", missed)
	}
	for _, v := range versions {
		if outage := conditions[v].outage; outage != "" {
			return fmt.Sprintf("model %q %s", v.Model.Name, outage)
		}
		if slices.ContainsFunc(conditions[v].probes, func(probe *probe) bool { return !probe.recent().wait() }) {
			return fmt.Sprintf("is_ready says that model %q is not ready", v.Model.Name)
		}
	}
	return ""
}
