package supervisor

import (
	"context"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/supervisor/roster"
)

// origin is why a model was loaded.
type origin int

const (
	byName     origin = iota // with the repository's config and files
	overridden               // by name, with a config or files from a client
	asStep                   // for an ensemble's sake
	polled                   // because its files changed
)

// phase is where the latest load or unload of a model stands. A load moves any phase to loading,
// and then to loaded or failed. An unload moves any phase to unloaded. The phase does not say
// whether the model serves: during a reload, and after a failed reload, the old generation does.
type phase int

const (
	untried phase = iota
	loading
	loaded
	failed
	unloaded
)

// slot is all that is known under one model's name. Supervisor.mu guards the fields.
type slot struct {
	turn     chan struct{}           // full while a load or an unload is under way
	abort    context.CancelCauseFunc // ends the load that is under way
	phase    phase
	failure  string           // why the phase is failed
	current  *generation      // takes the model's new calls; nil if the model is not served
	versions []string         // that the model last had
	missed   bool             // the model failed to load at the start, and keeps the daemon from being ready
	origin   origin           // of the current generation
	planned  []string         // the steps of the load that is under way
	needs    []*slot          // the current generation's supervised steps
	restarts map[string]int64 // by version
}

// slot returns a model's slot, which is made at the first use. The caller holds s.mu.
func (s *Supervisor) slot(name string) *slot {
	if s.slots[name] == nil {
		s.slots[name] = &slot{turn: make(chan struct{}, 1), restarts: map[string]int64{}}
	}
	return s.slots[name]
}

func (slot *slot) takeTurn(ctx context.Context) error {
	select {
	case slot.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return fault.From(ctx.Err())
	}
}

func (slot *slot) endTurn() { <-slot.turn }

// idleState returns what the index says of a model that is not served.
func (slot *slot) idleState() (state roster.State, reason string) {
	switch slot.phase {
	case loading:
		return roster.Loading, ""
	case failed:
		return roster.Unavailable, slot.failure
	case unloaded:
		return roster.Unavailable, "unloaded"
	}
	return "", ""
}

// current returns nil for a model that is not loaded.
func (s *Supervisor) current(name string) *generation {
	s.mu.Lock()
	defer s.mu.Unlock()
	if slot := s.slots[name]; slot != nil {
		return slot.current
	}
	return nil
}

// served returns a loaded version of a model, the newest if number is empty, or nil. The caller holds s.mu.
func (s *Supervisor) served(name, number string) *Version {
	if slot := s.slots[name]; slot != nil && slot.current != nil {
		for _, v := range slot.current.versions {
			if number == "" || number == v.Number {
				return v
			}
		}
	}
	return nil
}
