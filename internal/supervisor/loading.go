package supervisor

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/repository"
	"github.com/tensorduct/tensorduct/internal/supervisor/roster"
)

// handoverTime is how long a load or an unload waits for the old processes to end.
// They may take longer, to finish their calls.
const handoverTime = 2 * time.Second

var (
	errStopping    = fault.New(codes.Unavailable, "the daemon is stopping")
	errNotExplicit = fault.New(codes.Unavailable, "loading and unloading models needs --model-control-mode=explicit")
)

// origin is why a model was loaded.
type origin int

const (
	byName     origin = iota // as its repository has it
	overridden               // by name, with a config or files from a client
	asStep                   // for an ensemble's sake
)

// slot is all that is known under one model's name. Supervisor.mu guards it.
type slot struct {
	turn     chan struct{}           // full while a load or an unload is under way
	abort    context.CancelCauseFunc // ends that load
	current  *generation             // nil unless it is loaded
	state    roster.State            // if it is not
	reason   string
	versions []string         // that it last had
	missed   bool             // it failed to load at the start, and keeps the daemon from being ready
	origin   origin           // of its current generation
	planned  []string         // the steps of its load that is under way
	needs    []*slot          // its supervised steps
	restarts map[string]int64 // by version
}

// slot needs s.mu held.
func (s *Supervisor) slot(name string) *slot {
	if s.slots[name] == nil {
		s.slots[name] = &slot{turn: make(chan struct{}, 1), restarts: map[string]int64{}}
	}
	return s.slots[name]
}

// Load reads a model afresh and starts it. If it was loaded, the old processes serve
// until the new ones are up, then finish their calls; if those fail, the old ones stay.
// An ensemble's steps are loaded again first, if their files have changed.
// A load that has begun goes on after ctx ends.
func (s *Supervisor) Load(ctx context.Context, name string, override repository.Override) error {
	if !s.Explicit {
		return errNotExplicit
	}
	model, err := repository.Find(s.Repositories, name, s.GPUs, override)
	if err != nil {
		return fault.With(codes.InvalidArgument, err)
	}
	how := byName
	if override.Config != "" {
		how = overridden
	}
	return s.load(ctx, model, func() error {
		if _, err := s.refreshSteps(model, map[string]bool{name: false}); err != nil {
			model.Discard()
			return fault.New(fault.Code(err), "a step of ensemble %q: %w", name, err)
		}
		return s.replace(ctx, model, how, nil)
	})
}

// load waits for work, which takes over the model, and goes on if ctx ends.
func (s *Supervisor) load(ctx context.Context, model *repository.Model, work func() error) error {
	done := make(chan error, 1)
	if !s.spawn(func() { done <- work() }) {
		model.Discard()
		return errStopping
	}
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return fault.From(ctx.Err())
	}
}

// spawn runs f in the background, unless the supervisor is stopping.
func (s *Supervisor) spawn(f func()) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.alive.Err() != nil {
		return false
	}
	s.running.Go(f)
	return true
}

// replace loads a model. ctx bounds only the wait for its turn. If wanted is not nil, it is
// asked at that turn, with the current generation or nil, whether the load is still needed.
func (s *Supervisor) replace(ctx context.Context, model *repository.Model, how origin, wanted func(*generation) bool) error {
	s.mu.Lock()
	slot := s.slot(model.Name)
	s.mu.Unlock()
	if err := slot.takeTurn(ctx); err != nil {
		model.Discard()
		return err
	}
	defer func() { <-slot.turn }()
	if wanted != nil && !wanted(s.current(model.Name)) {
		return nil
	}
	loading, abort := context.WithCancelCause(s.alive)
	defer abort(nil)
	s.mu.Lock()
	slot.abort, slot.state, slot.reason = abort, roster.Loading, ""
	slot.planned = nil
	for _, step := range stepsOf(model) {
		slot.planned = append(slot.planned, step.GetModelName())
	}
	s.mu.Unlock()

	g, err := s.start(loading, model)
	if err == nil {
		s.mu.Lock()
		slot.origin = how
		s.mu.Unlock()
		if !s.install(slot, g) {
			g.retire()
			return errStopping
		}
		slog.Info("model loaded", "model", model.Name, "versions", model.Versions)
		return nil
	}
	s.mu.Lock()
	slot.state, slot.reason = roster.Unavailable, err.Error()
	if slot.current == nil {
		slot.versions = model.VersionNames()
	} else {
		slot.current.rejectedReload.Store(true)
	}
	s.mu.Unlock()
	if s.alive.Err() != nil {
		return errStopping
	}
	slog.Error("model failed to load", "model", model.Name, "reason", err)
	s.spawn(func() { s.unloadSteps(model) })
	return fault.New(codes.InvalidArgument, "model %q failed to load: %w", model.Name, err)
}

func (slot *slot) takeTurn(ctx context.Context) error {
	select {
	case slot.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return fault.From(ctx.Err())
	}
}

// Unload stops a model once its calls have ended, and ends a load of it that is under
// way. It does nothing to a model that is not loaded. With dependents, it also unloads
// the steps that were loaded for an ensemble.
func (s *Supervisor) Unload(ctx context.Context, name string, dependents bool) error {
	if !s.Explicit {
		return errNotExplicit
	}
	old := s.current(name)
	if err := s.unload(ctx, name); err != nil || old == nil || !dependents {
		return err
	}
	done := make(chan struct{})
	s.spawn(func() {
		defer close(done)
		old.retire() // its last calls need the steps
		s.unloadSteps(old.model)
	})
	select {
	case <-done:
	case <-time.After(handoverTime):
	}
	return nil
}

func (s *Supervisor) unload(ctx context.Context, name string) error {
	s.mu.Lock()
	slot := s.slots[name]
	if slot != nil && slot.abort != nil {
		slot.abort(errors.New("it was unloaded"))
	}
	s.mu.Unlock()
	if slot == nil {
		return nil
	} else if err := slot.takeTurn(ctx); err != nil {
		return err
	}
	defer func() { <-slot.turn }()
	if !s.install(slot, nil) {
		return errStopping
	}
	slog.Info("model unloaded", "model", name)
	return nil
}

// install makes g, which may be nil, the generation that takes new calls, and retires
// the one before it. It reports false if the supervisor is stopping.
func (s *Supervisor) install(slot *slot, g *generation) bool {
	s.mu.Lock()
	if s.alive.Err() != nil {
		s.mu.Unlock()
		return false
	}
	old, retired := slot.current, make(chan struct{})
	slot.current, slot.state, slot.reason, slot.missed = g, roster.Unavailable, "unloaded", false
	if g != nil {
		g.publish(true)
		slot.versions, slot.needs = g.model.VersionNames(), nil
		for _, step := range stepsOf(g.model) {
			if needed := s.slots[step.GetModelName()]; needed != nil && needed.current != nil {
				slot.needs = append(slot.needs, needed)
			}
		}
	}
	if old != nil {
		old.publish(false)
	}
	relisted := make(chan struct{})
	s.running.Go(func() {
		if <-relisted; old != nil { // direct callers hear of the new before they lose the old
			old.retire()
		}
		close(retired)
	})
	s.mu.Unlock()
	s.announce()
	close(relisted)
	select {
	case <-retired:
	case <-time.After(handoverTime):
	}
	return true
}
