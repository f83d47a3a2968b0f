package bench

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tensorduct/tensorduct/internal/child"
)

const pacedCallsPerSec = 100

// hasConditions reports whether a case makes its calls under set conditions: with every
// core busy, on one core, or with pauses. A new process measures it, so that its
// runtime starts with those cores, and no earlier case's garbage counts as CPU time.
func (r Row) hasConditions() bool {
	return r.Case == "busy" || r.Case == "one-core" || r.Case == "paced" || r.Case == "working"
}

// errand is what that process is to measure.
type errand struct {
	Dir      string
	Duration time.Duration
	PeerArgs []string
	Python   string
	External map[string][]string
	Rows     []Row
}

// measureApart is measure for a case that has conditions.
func (s *session) measureApart(ctx context.Context, rows []Row) error {
	cores, err := allowedCores()
	if err != nil {
		return err
	}
	switch rows[0].Case {
	case "one-core":
		cores = cores[:1]
	case "busy":
		for _, core := range cores {
			hog, err := s.startPeerOnCores([]int{core}, "hog")
			if err != nil {
				return err
			}
			defer hog.Stop()
		}
	}
	conn, peer, err := startOnSocket(func(socket *os.File) (*child.Process, error) {
		return s.startPeerOnCores(cores, "errand", socket)
	})
	if err != nil {
		return err
	}
	defer stopPeer(conn, peer)()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err = json.NewEncoder(conn).Encode(errand{s.dir, s.Duration, s.PeerArgs, s.Python, s.External, rows}); err == nil {
		err = json.NewDecoder(conn).Decode(&rows)
	}
	if err != nil {
		return rows[0].failed(ctx, err)
	}
	return nil
}

func runErrand(ctx context.Context) error {
	conn, err := connOf(3)
	if err != nil {
		return err
	}
	var e errand
	if err := json.NewDecoder(conn).Decode(&e); err != nil {
		return err
	}
	config := Config{Duration: e.Duration, PeerArgs: e.PeerArgs, Python: e.Python, External: e.External, Progress: io.Discard}
	s := &session{Config: config, dir: e.Dir}
	if err := s.measure(ctx, e.Rows); err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(conn).Encode(e.Rows), conn.Close())
}

func allowedCores() (cores []int, err error) {
	var set unix.CPUSet
	err = unix.SchedGetaffinity(0, &set)
	for core := 0; len(cores) < set.Count(); core++ {
		if set.IsSet(core) {
			cores = append(cores, core)
		}
	}
	return cores, err
}

// startPeerOnCores holds a peer, and every process that it starts, to some cores.
func (s *session) startPeerOnCores(cores []int, role string, files ...*os.File) (peer *child.Process, err error) {
	var set unix.CPUSet
	for _, core := range cores {
		set.Set(core)
	}
	var before unix.CPUSet
	runtime.LockOSThread() // a process inherits the cores of the thread that starts it
	defer runtime.UnlockOSThread()
	if err := unix.SchedGetaffinity(0, &before); err != nil {
		return nil, err
	} else if err := unix.SchedSetaffinity(0, &set); err != nil {
		return nil, err
	}
	defer unix.SchedSetaffinity(0, &before) //nolint:errcheck // the thread had these cores a moment ago
	return s.startPeer([]string{role}, files...)
}

// paced makes a run's calls one by one. The pause after each is part of the turn, so
// the CPU time of going idle is too.
func paced(run func(*turn) error) func(*turn) error {
	return func(t *turn) error {
		end, next := t.end, now()
		for t.end = 0; ; { // a turn that is over still makes one call
			if err := run(t); err != nil {
				return err
			}
			next += time.Second / pacedCallsPerSec
			if time.Sleep(next - now()); next >= end {
				return nil
			}
		}
	}
}
