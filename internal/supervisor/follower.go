package supervisor

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"
)

// startingInterval is the longest time between surveys while an initial model waits for its first load.
const startingInterval = time.Second

var errSuperseded = errors.New("its files have changed again") // ends a load that is under way

// follower is poll mode: it keeps the loaded models in step with the repositories. It acts only on what
// two surveys in a row agree on, and so leaves alone a model that is being copied. One goroutine owns it.
type follower struct {
	*Supervisor
	models  map[string]*followed
	trouble string // why the last survey failed, or ""
}

// followed is what the follower remembers under one name.
type followed struct {
	seen    *sighting     // by the last survey; nil if the model was not there
	tried   *sighting     // by the last load, whatever came of the load
	initial bool          // the daemon's start waits for the model's first load
	done    chan struct{} // closed when the last load or unload has ended; nil before the first
}

func (m *followed) isBusy() bool {
	select {
	case <-m.done:
		return false
	default:
		return m.done != nil
	}
}

func (s *Supervisor) newFollower() *follower {
	f := &follower{Supervisor: s, models: map[string]*followed{}}
	for _, model := range s.initial {
		f.models[model.Name] = &followed{initial: true}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.starting = len(f.models) // namesakes share one load
	return f
}

// follow polls until the supervisor stops.
func (s *Supervisor) follow() {
	f := s.newFollower()
	for {
		f.poll()
		select {
		case <-time.After(f.interval()):
		case <-s.alive.Done():
			return
		}
	}
}

func (f *follower) interval() time.Duration {
	for _, m := range f.models {
		if m.initial {
			return min(f.PollInterval, startingInterval)
		}
	}
	return f.PollInterval
}

// poll surveys the repositories, and begins the loads and unloads that are due.
func (f *follower) poll() {
	sightings, err := f.survey()
	if err != nil {
		if err.Error() != f.trouble {
			slog.Error("the models stay as they are, since a repository cannot be read", "reason", err)
		}
		f.trouble = err.Error()
		return
	}
	f.trouble = ""
	for name := range sightings {
		if f.models[name] == nil {
			f.models[name] = new(followed)
		}
	}
	visited := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(f.models)) {
		f.visit(name, sightings, visited)
	}
}

// visit deals with a model after its steps, and returns a channel that is closed once the model's
// load or unload has ended. The channel is nil if there is nothing to wait for.
func (f *follower) visit(name string, sightings map[string]*sighting, visited map[string]bool) <-chan struct{} {
	m, now := f.models[name], sightings[name]
	if m == nil {
		return nil
	} else if visited[name] {
		return m.done
	}
	visited[name] = true
	before := m.seen
	m.seen = now
	if now == nil {
		if before == nil {
			f.remove(name, m)
		}
		return nil
	}
	var steps []<-chan struct{}
	for _, step := range stepsOf(now.model) {
		if done := f.visit(step.GetModelName(), sightings, visited); done != nil {
			steps = append(steps, done)
		}
	}
	switch {
	case now.sameModel(m.tried):
	case now.atRest(before):
		f.begin(m, steps)
	case before != nil:
		slog.Info("waiting for a model's files to stop changing", "model", name, "file", now.all.difference(before.all))
	}
	return m.done
}

// begin loads a model as it was last seen, once its steps have loaded.
func (f *follower) begin(m *followed, steps []<-chan struct{}) {
	model, initial := m.seen.model, m.initial
	if m.isBusy() {
		// A load has no time limit, so one that hangs must not keep its repair out. The next poll loads the repair.
		f.abort(model.Name, errSuperseded)
		return
	}
	m.tried, m.initial = m.seen, false
	f.work(m, func() {
		for _, step := range steps {
			<-step
		}
		if initial {
			f.started(model.Name, f.replace(f.alive, model, byName, nil))
		} else {
			_ = f.replace(f.alive, model, polled, nil) // replace logs a failure
		}
	})
}

// remove unloads a model that is gone, and forgets the model at a later poll.
func (f *follower) remove(name string, m *followed) {
	switch {
	case m.isBusy():
		f.abort(name, errUnloaded)
	case m.tried == nil && !m.initial:
		delete(f.models, name)
	default:
		initial := m.initial
		m.tried, m.initial = nil, false
		f.work(m, func() {
			_ = f.unload(f.alive, name) // it fails only when the supervisor is stopping
			if initial {
				f.started(name, nil)
			}
		})
	}
}

// abort ends a model's load. The load then counts as a try of no files, in case the same files come back.
func (f *follower) abort(name string, cause error) {
	f.models[name].tried = new(sighting)
	f.abortLoad(name, cause)
}

// work runs a model's load or unload in the background, so that a slow model holds up no other.
func (f *follower) work(m *followed, do func()) {
	done := make(chan struct{})
	m.done = done
	spawned := f.spawn(func() {
		defer close(done)
		do()
	})
	if !spawned {
		close(done)
	}
}

// confirmFiles retires a generation whose files changed while it loaded, since it may have read a part of a copy.
func (g *generation) confirmFiles() error {
	path := visibleFiles(g.model, g.listing).difference(visibleFiles(g.model, listFiles(g.model)))
	if path == "" {
		return nil
	}
	g.retire()
	return fmt.Errorf("%q changed during the load, which will be tried again; in poll mode a model must not write to its own directory", path)
}
