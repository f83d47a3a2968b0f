package pool

import (
	"maps"
	"slices"
	"sync"
	"time"
)

// releasePeriod is how often the rings are read during a wait for room.
const releasePeriod = 2 * time.Millisecond

// releaseWatch has the rings read while any allocation waits for room, since a peer is in no
// hurry to wake this process for a release.
type releaseWatch struct {
	mu      sync.Mutex
	members map[*Memory]struct{}
	waits   int
	due     bool // look will run
}

// releases is one watch for the process, whose endpoints may share a budget.
var releases = releaseWatch{members: map[*Memory]struct{}{}}

func (w *releaseWatch) add(m *Memory) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.members[m] = struct{}{}
}

func (w *releaseWatch) remove(m *Memory) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.members, m)
}

func (w *releaseWatch) begin(m *Memory) {
	m.readReleases()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waits++
	if !w.due {
		w.due = true
		time.AfterFunc(releasePeriod, w.look)
	}
}

func (w *releaseWatch) end() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waits--
}

func (w *releaseWatch) look() {
	w.mu.Lock()
	members := slices.Collect(maps.Keys(w.members))
	w.mu.Unlock()
	for _, m := range members {
		m.readReleases()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.due = w.waits > 0
	if w.due {
		time.AfterFunc(releasePeriod, w.look)
	}
}
