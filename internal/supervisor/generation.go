package supervisor

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tensorduct/tensorduct/internal/repository"
)

// generation is one load of a model. During a reload two generations run side by side.
type generation struct {
	model    *repository.Model
	number   int
	versions []*Version  // newest first
	calls    atomic.Bool // the generation has called other models
	named    bool        // a program has declared the model's name; Supervisor.mu guards this
	stopping bool        // the supervisor is stopping, and the generation's turn has come; likewise

	listing        []listed     // of the model's directory, when the load began
	snapshot       *snapshot    // nil for an ensemble
	python         *interpreter // nil unless the model runs in Python
	rejectedReload atomic.Bool  // a later load has failed

	holds   sync.WaitGroup // added to under Supervisor.mu, while the generation is current and not stopping
	running sync.WaitGroup
	life    context.Context
	end     context.CancelFunc
	retire  func() // waits for the holds, then stops the processes and waits for their end
}

// start returns once every instance is up. If an instance fails or ctx ends, all instances are stopped.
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
	if g.model.Program != nil {
		return nil
	}
	g.listing = listFiles(g.model)
	if g.model.RunsInPython() {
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
	results := make(chan error, len(g.model.Versions)*len(instances))
	for _, number := range g.model.Versions {
		v, err := s.prepare(g, number)
		if err != nil {
			return err
		}
		g.versions = append(g.versions, v)
		for _, instance := range instances {
			g.running.Go(func() { v.keep(g.life, instance, results) })
		}
	}
	for range cap(results) {
		if err := <-results; err != nil {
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

// retireAll stops the models that call other models before the rest, so that those calls can end.
func (s *Supervisor) retireAll() {
	for _, callers := range []bool{true, false} {
		var retiring sync.WaitGroup
		s.mu.Lock()
		for _, slot := range s.slots {
			if g := slot.current; g != nil && (g.calls.Load() || !callers) {
				g.stopping = true
				retiring.Go(g.retire)
			}
		}
		s.mu.Unlock()
		retiring.Wait()
	}
}

// publish gives the versions their public names. The newest version also gets the model's bare name.
func (g *generation) publish() {
	for i, v := range g.versions {
		names := []string{v.title(), v.Address}
		if i == 0 {
			names = slices.Insert(names, 0, g.model.Name)
		}
		v.names.Store(&names)
	}
}

// withdraw leaves each version only its address, for the calls that already hold the version.
func (g *generation) withdraw() {
	for _, v := range g.versions {
		v.names.Store(&[]string{v.Address})
	}
}
