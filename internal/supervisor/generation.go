package supervisor

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tensorduct/tensorduct/internal/repository"
)

// generation is one load of a model. During a reload two run side by side.
type generation struct {
	model    *repository.Model
	number   int
	versions []*Version  // newest first
	calls    atomic.Bool // it has called other models

	listing        []listed     // of the model's directory, when the load began
	snapshot       *snapshot    // nil for an ensemble
	python         *interpreter // nil unless it is a Python model
	rejectedReload atomic.Bool  // a later load has failed

	holds   sync.WaitGroup // added to under Supervisor.mu, while it is its slot's current one
	running sync.WaitGroup
	life    context.Context
	end     context.CancelFunc
	retire  func() // waits for the holds, then stops its processes and waits for them
}

// start returns once every instance is up. If one fails or ctx ends, it stops the others.
func (s *Supervisor) start(ctx context.Context, model *repository.Model) (g *generation, err error) {
	for _, setting := range model.Ignored {
		slog.Warn("setting ignored", "model", model.Name, "setting", setting)
	}
	for _, warning := range model.Warnings {
		slog.Warn("doubtful file", "model", model.Name, "reason", warning)
	}
	s.mu.Lock()
	s.generations++
	g = &generation{model: model, number: s.generations}
	s.mu.Unlock()
	g.life, g.end = context.WithCancel(context.Background())
	g.retire = sync.OnceFunc(func() {
		s.awaitHolds(g)
		g.end()
		g.running.Wait()
		g.releaseFiles()
	})
	unwatch := context.AfterFunc(ctx, g.end)
	err = model.Err()
	if err == nil {
		err = s.takeFiles(g)
	}
	if err == nil {
		err = model.Explain(s.startVersions(g))
	}
	if !unwatch() {
		err = context.Cause(ctx)
	}
	if err != nil {
		g.retire()
	}
	return g, err
}

// takeFiles gets hold of all that restarts will need.
func (s *Supervisor) takeFiles(g *generation) (err error) {
	g.listing = listFiles(g.model)
	if g.model.Config.GetBackend() == repository.Python {
		g.python = s.runtime.interpreterFor(s.alive, g.model)
	}
	if !g.model.IsEnsemble() {
		g.snapshot, err = takeSnapshot(g.model, g.listing)
	}
	return err
}

func (g *generation) releaseFiles() {
	if g.snapshot != nil {
		g.snapshot.close()
	}
	if g.python != nil {
		g.python.release()
	}
	g.model.Discard()
}

func (s *Supervisor) startVersions(g *generation) error {
	instances := g.model.Instances()
	loaded := make(chan error, len(g.model.Versions)*len(instances))
	for _, number := range g.model.Versions {
		v, err := s.prepare(g, number)
		if err != nil {
			return err
		}
		g.versions = append(g.versions, v)
		for _, instance := range instances {
			g.running.Go(func() { v.keep(g.life, instance, loaded) })
		}
	}
	for range cap(loaded) {
		if err := <-loaded; err != nil {
			return err
		}
	}
	return nil
}

// awaitHolds has no limit but the exit timeout.
func (s *Supervisor) awaitHolds(g *generation) {
	released := make(chan struct{})
	go func() {
		g.holds.Wait()
		close(released)
	}()
	select {
	case <-released:
	case <-s.overdue:
	}
}

// retireAll stops the models that call others before the rest, so that their calls can end.
func (s *Supervisor) retireAll() {
	time.AfterFunc(s.ExitTimeout, func() { close(s.overdue) })
	var all []*generation
	s.mu.Lock()
	for _, slot := range s.slots {
		if slot.current != nil {
			all = append(all, slot.current)
		}
	}
	s.mu.Unlock()
	for _, g := range all {
		s.awaitHolds(g)
	}
	for _, callers := range []bool{true, false} {
		var retiring sync.WaitGroup
		for _, g := range all {
			if g.calls.Load() || !callers {
				retiring.Go(g.retire)
			}
		}
		retiring.Wait()
	}
}

// publish gives the versions their public names, or takes those away.
func (g *generation) publish(public bool) {
	for i, v := range g.versions {
		names := []string{v.Address}
		if public {
			names = []string{g.model.Name, g.model.Name + ":" + v.Number, v.Address}[min(i, 1):]
		}
		v.names.Store(&names)
	}
}
