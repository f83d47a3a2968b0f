package pool

import (
	"sync"
	"time"
)

// releasePeriod is how often the rings are read during a wait for room.
const releasePeriod = 2 * time.Millisecond

// releaseWatch has the rings read while any allocation waits for room, since a peer is in no
// hurry to wake this process for a release.
type releaseWatch struct {
	read func()

	mu    sync.Mutex
	waits int
	due   bool // look will run
}

func (w *releaseWatch) begin() {
	w.read()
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
	w.read()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.due = w.waits > 0
	if w.due {
		time.AfterFunc(releasePeriod, w.look)
	}
}
