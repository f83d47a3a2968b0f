package bench

import (
	"context"
	"fmt"
	"math"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A case's rows take turns, so that all see the same drift of the machine.
	turns = 20
	// Calls that outlast a turn sit later ones out, but still get this many.
	minCalls = 3
	// A turn ends early after this many calls, which bounds the samples.
	maxCallsPerTurn = 50000
	warmUp          = 5 * time.Millisecond
	// settle lets a peer stop spinning, so that the kernel has its CPU time booked.
	settle = 500 * time.Microsecond
)

// runner makes one row's calls.
type runner struct {
	run    func(*turn) error // until the turn is over
	close  func()
	copied func() (uint64, error) // nil unless the row reports it
	pids   []int                  // of the other processes
}

var epoch = time.Now()

func now() time.Duration { return time.Since(epoch) }

// turn collects the latencies of one slice of time.
type turn struct {
	end       time.Duration
	latencies []time.Duration
}

// record notes a call that began at start and has just ended. It returns the
// time, and whether to begin another.
func (t *turn) record(start time.Duration) (end time.Duration, more bool) {
	end = now()
	t.latencies = append(t.latencies, end-start)
	return end, end < t.end && len(t.latencies) < maxCallsPerTurn
}

// oneAtATime times consecutive calls, with one reading of the clock for each.
func oneAtATime(call func() error) func(*turn) error {
	return func(t *turn) error {
		for start, more := now(), true; more; start, more = t.record(start) {
			if err := call(); err != nil {
				return err
			}
		}
		return nil
	}
}

// tally is what a row has gathered.
type tally struct {
	runner
	latencies []time.Duration
	wall, cpu time.Duration
}

// measure fills in rows.
func (s *session) measure(ctx context.Context, rows []Row) error {
	tallies := make([]tally, len(rows))
	t := &turn{latencies: make([]time.Duration, 0, maxCallsPerTurn+pipelineDepth)}
	for i, row := range rows {
		r, err := s.open(ctx, row)
		if err == nil {
			defer r.close()
			length := warmUp
			switch row.Case {
			case "paced":
				r.run, length = paced(r.run), max(warmUp, s.Duration/4)
			case "working":
				length = max(warmUp, s.Duration/4)
			}
			err = (&tally{runner: r}).take(t, length)
		}
		if err != nil {
			return row.failed(ctx, err)
		}
		tallies[i].runner = r
	}
	for round := range turns {
		for i, row := range rows {
			share := s.Duration * time.Duration(round+1) / turns
			if tallies[i].wall >= share && len(tallies[i].latencies) > round*minCalls/turns {
				continue
			}
			if err := tallies[i].take(t, s.Duration/turns); err != nil || ctx.Err() != nil {
				return row.failed(ctx, err)
			}
			if row.Transport == "grpc" {
				runtime.GC() // its garbage is not the next row's to pay for
			}
		}
		fmt.Fprint(s.Progress, ".")
	}
	for i := range rows {
		tallies[i].summarise(&rows[i])
		if read := tallies[i].copied; read != nil {
			copied, err := read()
			if err != nil {
				return rows[i].failed(ctx, err)
			}
			rows[i].CopiedBytes = &copied
		}
	}
	return nil
}

func (r Row) failed(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return fmt.Errorf("%s, %s, %d bytes: %w", r.Case, r.Transport, r.Bytes, err)
}

// take runs one turn.
func (y *tally) take(t *turn, length time.Duration) error {
	cpu, start := y.cpuTime(), now()
	t.end, t.latencies = start+length, t.latencies[:0]
	err := y.run(t)
	y.wall += now() - start
	time.Sleep(settle)
	y.cpu += y.cpuTime() - cpu
	y.latencies = append(y.latencies, t.latencies...)
	return err
}

// cpuTime returns the processor time of this process and the peers together.
func (r runner) cpuTime() time.Duration {
	read := func(clock int32) time.Duration {
		var used unix.Timespec
		_ = unix.ClockGettime(clock, &used) // a dead peer fails its calls
		return time.Duration(used.Nano())
	}
	total := read(unix.CLOCK_PROCESS_CPUTIME_ID)
	for _, pid := range r.pids {
		total += read(int32(^pid<<3 | 2)) // the id that clock_getcpuclockid(3) makes
	}
	return total
}

func (y *tally) summarise(row *Row) {
	slices.Sort(y.latencies)
	calls := len(y.latencies)
	row.P50Nanos, row.P99Nanos = int64(y.latencies[calls/2]), int64(y.latencies[calls*99/100])
	row.PercentileNanos = map[string]int64{}
	for _, perMille := range []int{10, 100, 250, 500, 750, 900, 950, 990, 999} {
		row.PercentileNanos[fmt.Sprint(float64(perMille)/10)] = int64(y.latencies[calls*perMille/1000])
	}
	row.CallsPerSec = math.Round(10*float64(calls)/y.wall.Seconds()) / 10
	row.CPUNanosCall = int64(y.cpu) / int64(calls)
}

func (s *session) open(ctx context.Context, row Row) (runner, error) {
	w := &work{touched: row.Case == "touched" || row.Case == "working"}
	switch {
	case row.Case == "swap":
		return openSwap(row), nil
	case row.Case == "chain":
		return s.openChain(ctx, row, w)
	case s.External[row.Transport] != nil:
		return s.openExternal(row)
	case row.Transport == "tensorduct" && (row.Case == "topic" || row.Case == "fan"):
		return s.openTopic(ctx, row, w)
	case row.Transport == "tensorduct" || row.Transport == "one-tensor":
		return s.openTensorduct(ctx, row, w)
	case row.Transport == "python-triton-api":
		return s.openTriton(ctx, row, w)
	case isPython(row.Transport):
		return s.openPython(ctx, row, w)
	case row.Transport == "floor":
		return s.openFloor(row, w)
	case row.Transport == "uds":
		return s.openUDS(row, w)
	case row.Transport == "grpc":
		return s.openGRPC(ctx, row, w)
	}
	return openLocal(row, w), nil
}
