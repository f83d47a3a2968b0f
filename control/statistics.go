package control

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/tensorduct/tensorduct/internal/counters"
	controlpb "github.com/tensorduct/tensorduct/proto"
)

// A model's statistics are what its instances and handles have counted while they were registered
// with this daemon. service.mu guards all accounts.

// An instance leaves the list before it finishes its calls, so its counters are watched for a while longer.
const (
	lingerPeriod = 10 * time.Millisecond
	lingerLimit  = time.Minute
)

// statistics sums the accounts of each model, by its title.
type statistics struct {
	open   map[*account]struct{}
	closed map[string]*controlpb.Statistics
}

// account is one table of counters.
type account struct {
	title string // empty for a handle that has met no instance
	read  func() *controlpb.Statistics
	start *controlpb.Statistics // the first reading, which may hold what an earlier daemon has counted
}

func (s *statistics) openAccount(title string, read func() *controlpb.Statistics) *account {
	a := &account{title, read, read()}
	s.open[a] = struct{}{}
	return a
}

// closeAccount keeps what an account has counted. lost is its calls that will never end.
func (s *statistics) closeAccount(a *account, lost uint64) {
	delete(s.open, a)
	if a.title == "" {
		return
	}
	last := a.read()
	last.Pending, last.FailedInModel = 0, last.GetFailedInModel()+lost
	addGrowth(s.closed, a.title, a.start, last)
}

func (s *statistics) report() map[string]*controlpb.Statistics {
	sums := map[string]*controlpb.Statistics{}
	for title, closed := range s.closed {
		addGrowth(sums, title, nil, closed)
	}
	for a := range s.open {
		if a.title != "" {
			addGrowth(sums, a.title, a.start, a.read())
		}
	}
	return sums
}

// addGrowth adds the difference between two readings to a model's sum.
func addGrowth(sums map[string]*controlpb.Statistics, title string, from, to *controlpb.Statistics) {
	if sums[title] == nil {
		sums[title] = &controlpb.Statistics{Executions: map[uint32]*controlpb.Executions{}}
	}
	sum := sums[title]
	sum.Succeeded += to.GetSucceeded() - from.GetSucceeded()
	sum.Rows += to.GetRows() - from.GetRows()
	sum.QueueNs += to.GetQueueNs() - from.GetQueueNs()
	sum.ComputeNs += to.GetComputeNs() - from.GetComputeNs()
	sum.Rejected += to.GetRejected() - from.GetRejected()
	sum.Cancelled += to.GetCancelled() - from.GetCancelled()
	sum.FailedInModel += to.GetFailedInModel() - from.GetFailedInModel()
	sum.FailedNs += to.GetFailedNs() - from.GetFailedNs()
	sum.Pending += to.GetPending()
	sum.LastCallNs = max(sum.GetLastCallNs(), to.GetLastCallNs())
	for rows, now := range to.GetExecutions() {
		before, then := sum.GetExecutions()[rows], from.GetExecutions()[rows]
		count := before.GetCount() + now.GetCount() - then.GetCount()
		if count > 0 {
			sum.Executions[rows] = &controlpb.Executions{Count: count, Ns: before.GetNs() + now.GetNs() - then.GetNs()}
		}
	}
}

func keepsStatistics(stub *counters.Table) bool {
	return stub.HasQueue() && stub.Statistics.Kept.Load() != 0
}

func readStub(table *counters.Table) *controlpb.Statistics {
	if !keepsStatistics(table) {
		return estimateStub(table)
	}
	words := &table.Statistics
	reading := &controlpb.Statistics{
		Succeeded: words.Succeeded.Load(), Rows: words.Rows.Load(), QueueNs: words.QueueNanos.Load(), ComputeNs: words.ComputeNanos.Load(),
		Rejected: words.Rejected.Load(), Cancelled: words.Cancelled.Load(), FailedInModel: words.FailedInModel.Load(),
		FailedNs: words.FailedNanos.Load(), Pending: words.Waiting.Load(), LastCallNs: int64(words.LastCall.Load()),
		Executions: map[uint32]*controlpb.Executions{},
	}
	for _, e := range table.Executions() {
		reading.Executions[e.Rows] = &controlpb.Executions{Count: e.Count, Ns: e.Nanos}
	}
	return reading
}

// estimateStub is for an older library, which counts only calls. Each call is taken for an execution of one row.
func estimateStub(table *counters.Table) *controlpb.Statistics {
	failed, busy := table.Failed.Load(), table.BusyNanos.Load()
	calls := max(table.Calls.Load(), failed)
	running, inFlight := table.Running.Load(), table.InFlight.Load()
	return &controlpb.Statistics{
		Succeeded: calls - failed, Rows: calls - failed, ComputeNs: busy, FailedInModel: failed, Pending: inFlight - min(running, inFlight),
		Executions: map[uint32]*controlpb.Executions{1: {Count: calls, Ns: busy}},
	}
}

func readHandle(table *counters.Table) *controlpb.Statistics {
	line := &table.Line
	return &controlpb.Statistics{Rejected: line.Rejected.Load(), Cancelled: line.Cancelled.Load(), Pending: line.Held.Load() + line.Behind.Load()}
}

// settle closes the account and the table of an instance that has left, once its calls or its process have ended. It takes the lock.
func (s *service) settle(inst *instance) {
	table, a := inst.counters, inst.account
	defer table.Close()
	working := func() bool {
		return table.InFlight.Load() > 0 && inst.pid != 0 && unix.Kill(int(inst.pid), 0) != unix.ESRCH
	}
	for start := time.Now(); working() && time.Since(start) < lingerLimit && s.serving.Err() == nil && !s.isRegistered(inst.id); {
		time.Sleep(lingerPeriod)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var lost uint64
	if s.instances[inst.id] == nil {
		inFlight := table.InFlight.Load()
		lost = inFlight - min(a.read().GetPending(), inFlight)
	}
	s.statistics.closeAccount(a, lost)
}

func (s *service) isRegistered(id uint64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.instances[id] != nil
}
