package ordeal

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
)

// Caches and pools fill once, so private memory may grow by about this much, however long the run.
const (
	slackObjects = 20_000
	slackKiB     = 96 << 10
)

// A Go stub's first call starts a worker, which stays. Whether a listener waits beside it depends on who slept last.
const slackTasks = 1

// footprint is what a process could leak.
type footprint struct {
	Descriptors, Segments, Children, Tasks, Objects, PrivateKiB int
}

func (p *process) footprint() (f footprint) {
	if p != p.w.daemon {
		census := p.do(Command{Op: "census"})
		f.Tasks, f.Objects = census.Tasks, census.Objects
	}
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", p.pid))
	require.NoError(p.w, err)
	f.Descriptors, f.Segments, f.Children = len(p.descriptors()), strings.Count(string(maps), "/memfd:"), len(children(p.pid))
	f.PrivateKiB, err = strconv.Atoi(statusField(p.pid, "RssAnon"))
	require.NoError(p.w, err)
	return f
}

func (p *process) returnsTo(start footprint) {
	for began := time.Now(); ; time.Sleep(100 * time.Millisecond) {
		now := p.footprint()
		if now.Descriptors <= start.Descriptors && now.Segments <= start.Segments && now.Children <= start.Children &&
			now.Tasks <= start.Tasks+slackTasks && now.Objects <= start.Objects*3/2+slackObjects && now.PrivateKiB <= start.PrivateKiB+slackKiB {
			p.w.Logf("%q went from %+v to %+v", p.cmd.Args[:2], start, now)
			return
		} else if time.Since(began) > *hangLimit {
			p.w.Fatalf("a leak, from %+v to %+v, in %s", start, now, p)
		}
	}
}

func (p *process) descriptors() map[int]bool {
	entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.pid))
	require.NoError(p.w, err)
	open := map[int]bool{}
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		open[fd] = true
	}
	return open
}

// statusField returns "" if there is no such process.
func statusField(pid int, name string) (value string) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut("\n"+string(status), "\n"+name+":")
	_, _ = fmt.Sscan(rest, &value)
	return value
}

func alive(pid int) bool {
	state := statusField(pid, "State")
	return state != "" && state != "Z"
}

func children(parent int) (pids []int) {
	paths, _ := filepath.Glob("/proc/[0-9]*")
	for _, path := range paths {
		if pid, _ := strconv.Atoi(filepath.Base(path)); statusField(pid, "PPid") == strconv.Itoa(parent) {
			pids = append(pids, pid)
		}
	}
	return pids
}
