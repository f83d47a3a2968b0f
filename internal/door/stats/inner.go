package stats

import (
	"slices"
	"time"

	"github.com/tensorduct/tensorduct/internal/supervisor/roster"
	controlpb "github.com/tensorduct/tensorduct/proto"
)

// Calls from one model to another, as an ensemble's steps are, belong in the statistics:
// perf_analyzer refuses an ensemble whose steps have none. Such calls do not pass the
// daemon, so they are counted from the processes' counters when the statistics are read.

// totals are one process's counters for a model.
type totals struct {
	calls, failed uint64
	busy          time.Duration
}

// readings are totals by pid.
type readings map[int32]totals

func (r readings) add(pid int32, c *controlpb.Counters) {
	r[pid] = totals{r[pid].calls + c.GetCalls(), r[pid].failed + c.GetFailedCalls(), r[pid].busy + time.Duration(c.GetBusyNs())}
}

// since sums the growth from earlier readings. A process whose count fell has closed a handle.
func (r readings) since(earlier readings) (sum totals) {
	for pid, now := range r {
		if then := earlier[pid]; now.calls >= then.calls && now.failed >= then.failed {
			sum = totals{sum.calls + now.calls - then.calls, sum.failed + now.failed - then.failed, sum.busy + now.busy - then.busy}
		}
	}
	return sum
}

// serves reports whether a model in the daemon's status is the entry's version.
func serves(model *controlpb.ModelStatus, entry roster.Entry) bool {
	name, aliases, versioned := model.GetModel().GetName(), model.GetAliases(), entry.Name+":"+entry.Version
	return name == versioned || slices.Contains(aliases, versioned) || name == entry.Name && len(aliases) == 0
}

// Running returns how many calls the instances of an entry's version are running.
func Running(status *controlpb.StatusResponse, entry roster.Entry) (calls uint64) {
	for _, model := range status.GetModels() {
		if serves(model, entry) {
			for _, instance := range model.GetInstances() {
				calls += instance.GetCounters().GetRunning()
			}
		}
	}
	return calls
}

// readInner returns the counters of the models that call a version, and of the version's own stubs.
func readInner(status *controlpb.StatusResponse, entry roster.Entry) (callers, stubs readings) {
	callers, stubs = readings{}, readings{}
	isStub, names := map[int32]bool{}, map[string]bool{}
	for _, model := range status.GetModels() {
		for _, instance := range model.GetInstances() {
			isStub[instance.GetPid()] = true
			if serves(model, entry) {
				stubs.add(instance.GetPid(), instance.GetCounters())
			}
		}
		for _, name := range append(slices.Clip(model.GetAliases()), model.GetModel().GetName()) {
			names[name] = serves(model, entry)
		}
	}
	for _, handle := range status.GetBackends() {
		if isStub[handle.GetPid()] && names[handle.GetModel()] {
			callers.add(handle.GetPid(), handle.GetCounters())
		}
	}
	return callers, stubs
}

// RecordInner counts the calls that other models have made to an entry's version since the
// previous status. Record statuses in the order in which they were taken.
func (r *Registry) RecordInner(status *controlpb.StatusResponse, entry roster.Entry) {
	r.Of(entry.Name, entry.Version).recordInner(readInner(status, entry))
}

// recordInner counts the calls since the last readings, each as one row that took the model's mean time.
func (s *Version) recordInner(callers, stubs readings) {
	s.mu.Lock()
	defer s.mu.Unlock()
	inner, all := callers.since(s.callers), stubs.since(s.stubs)
	s.callers, s.stubs = callers, stubs
	if inner.calls == 0 {
		return
	}
	mean := all.busy / time.Duration(max(all.calls, inner.calls))
	failed := min(inner.failed, inner.calls)
	succeeded := inner.calls - failed
	took := mean * time.Duration(succeeded)
	s.last, s.succeeded, s.rows = time.Now(), s.succeeded+succeeded, s.rows+succeeded
	s.success, s.infer, s.fail = s.success+took, s.infer+took, s.fail+mean*time.Duration(failed)
	s.failed[inBackend] += failed
	b := s.batch(1)
	b.executions, b.infer = b.executions+float64(inner.calls), b.infer+mean*time.Duration(inner.calls)
}
