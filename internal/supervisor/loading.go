package supervisor

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/repository"
)

// handoverTime is how long a load or an unload waits for the old processes to end.
// The processes may take longer, to finish their calls.
const handoverTime = 2 * time.Second

var (
	errStopping    = fault.New(codes.Unavailable, "the daemon is stopping")
	errUnloaded    = errors.New("it was unloaded") // ends a load that is under way
	errNotExplicit = fault.New(codes.Unavailable, "loading and unloading models needs --model-control-mode=explicit")
)

// Load reads a model afresh and starts the model. If the model was loaded, the old processes
// serve until the new processes are up, and then finish their calls. If the new processes fail,
// the old processes stay. An ensemble's steps are loaded again first, if their files have changed.
// A load that has begun goes on after ctx ends.
func (s *Supervisor) Load(ctx context.Context, name string, override repository.Override) error {
	if !s.Explicit {
		return errNotExplicit
	}
	model, err := repository.Find(s.Repositories, name, s.Host, override)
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

// load runs work in the background, and waits for the result until ctx ends. work takes over the model.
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

// replace loads a model. ctx bounds only the wait for the model's turn. When the turn comes, wanted
// is asked whether the load is still needed, given the current generation or nil. wanted may be nil.
func (s *Supervisor) replace(ctx context.Context, model *repository.Model, how origin, wanted func(*generation) bool) error {
	s.mu.Lock()
	slot := s.slot(model.Name)
	s.mu.Unlock()
	if err := slot.takeTurn(ctx); err != nil {
		model.Discard()
		return err
	}
	defer slot.endTurn()
	if wanted != nil && !wanted(s.current(model.Name)) {
		return nil
	}
	load, abort := context.WithCancelCause(s.alive)
	defer abort(nil)
	s.mu.Lock()
	slot.abort, slot.phase, slot.planned = abort, loading, nil
	for _, step := range stepsOf(model) {
		slot.planned = append(slot.planned, step.GetModelName())
	}
	s.mu.Unlock()

	g, err := s.start(load, model)
	if err == nil && how == polled {
		err = g.confirmFiles()
	}
	if err != nil {
		return s.reject(slot, model, err)
	}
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

// reject records a failed load, and returns the error for whoever asked for the load.
func (s *Supervisor) reject(slot *slot, model *repository.Model, cause error) error {
	s.mu.Lock()
	slot.phase, slot.failure = failed, cause.Error()
	if slot.current == nil {
		slot.versions = model.VersionNames()
	} else {
		slot.current.rejectedReload.Store(true)
	}
	s.mu.Unlock()
	if s.alive.Err() != nil {
		return errStopping
	}
	if !s.QuietFailures {
		slog.Error("model failed to load", "model", model.Name, "reason", cause)
	}
	s.spawn(func() { s.unloadSteps(model) })
	return fault.New(codes.InvalidArgument, "model %q failed to load: %w", model.Name, cause)
}

// Unload stops a model once the model's calls have ended, and ends any load of the model that is
// under way. Unloading a model that is not loaded is no error. With dependents, the steps that
// were loaded for an ensemble are unloaded too.
func (s *Supervisor) Unload(ctx context.Context, name string, dependents bool) error {
	if !s.Explicit {
		return errNotExplicit
	}
	old := s.current(name)
	if err := s.unload(ctx, name); err != nil || old == nil || !dependents {
		return err
	}
	done := make(chan struct{})
	spawned := s.spawn(func() {
		defer close(done)
		old.retire() // the ensemble's last calls need the steps
		s.unloadSteps(old.model)
	})
	if !spawned {
		return nil // the supervisor is stopping, and so are the steps
	}
	select {
	case <-done:
	case <-time.After(handoverTime):
	}
	return nil
}

func (s *Supervisor) unload(ctx context.Context, name string) error {
	s.abortLoad(name, errUnloaded)
	s.mu.Lock()
	slot := s.slots[name]
	s.mu.Unlock()
	if slot == nil {
		return nil
	} else if err := slot.takeTurn(ctx); err != nil {
		return err
	}
	defer slot.endTurn()
	if !s.install(slot, nil) {
		return errStopping
	}
	slog.Info("model unloaded", "model", name)
	return nil
}

// abortLoad ends a model's load, if one is under way.
func (s *Supervisor) abortLoad(name string, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if slot := s.slots[name]; slot != nil && slot.abort != nil {
		slot.abort(cause)
	}
}

// install makes g the generation that takes new calls, and retires the previous generation.
// A nil g unloads the model. The result is false if the supervisor is stopping.
func (s *Supervisor) install(slot *slot, g *generation) bool {
	s.mu.Lock()
	if s.alive.Err() != nil {
		s.mu.Unlock()
		return false
	}
	old, retired := slot.current, make(chan struct{})
	slot.current, slot.phase, slot.missed = g, unloaded, false
	if g != nil {
		slot.phase = loaded
		g.publish()
		slot.versions, slot.needs = g.model.VersionNames(), nil
		for _, step := range stepsOf(g.model) {
			if needed := s.slots[step.GetModelName()]; needed != nil && needed.current != nil {
				slot.needs = append(slot.needs, needed)
			}
		}
	}
	if old != nil {
		old.withdraw()
	}
	relisted := make(chan struct{})
	s.running.Go(func() {
		<-relisted // direct callers hear of the new generation before they lose the old generation
		if old != nil {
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
