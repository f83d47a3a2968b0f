// Package supervisor runs the models of repositories as processes, and keeps them running.
package supervisor

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tensorduct/tensorduct/internal/custody"
	"github.com/tensorduct/tensorduct/internal/repository"
)

// Options are the daemon's flags.
type Options struct {
	Socket          string
	Python          string
	Output          io.Writer // for what models print
	Verbose         bool
	AutoComplete    bool
	StrictOutputs   bool
	StrictReadiness bool
	ExitOnError     bool
	Restart         bool
	ExecuteTimeout  time.Duration // zero for none
	ExitTimeout     time.Duration
}

// Supervisor implements [custody.Supervisor].
type Supervisor struct {
	Options
	models  []*repository.Model
	runtime *pythonRuntime
	running sync.WaitGroup

	mu        sync.Mutex
	processes map[int]*process // by process group
	loading   int
	failed    []string
	versions  []*version
	stopping  bool
}

// New returns a supervisor of models. Follow it with [Supervisor.Run].
func New(models []*repository.Model, options Options) *Supervisor {
	return &Supervisor{
		Options: options, models: models, loading: len(models),
		runtime: &pythonRuntime{interpreter: options.Python}, processes: map[int]*process{},
	}
}

// Run loads the models, and serves them until ctx ends or, with ExitOnError, one
// fails to load. It returns once every process has ended.
func (s *Supervisor) Run(ctx context.Context) (failure error) {
	defer s.runtime.close()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	for _, model := range s.models {
		s.running.Go(func() {
			err := s.load(ctx, model)
			s.mu.Lock()
			defer s.mu.Unlock()
			if s.loading--; ctx.Err() != nil {
				return
			} else if err == nil {
				slog.Info("model loaded", "model", model.Name, "versions", model.Versions)
				return
			}
			slog.Error("model failed to load", "model", model.Name, "reason", err)
			if s.failed = append(s.failed, model.Name); s.ExitOnError {
				failure = fmt.Errorf("model %q failed to load: %w", model.Name, err)
				stop()
			}
		})
	}
	<-ctx.Done()
	s.mu.Lock()
	s.stopping = true
	s.mu.Unlock()
	s.running.Wait()
	return failure
}

// load returns once every instance is up. If one fails, it stops the others.
func (s *Supervisor) load(ctx context.Context, model *repository.Model) (err error) {
	for _, setting := range model.Ignored {
		slog.Warn("setting ignored", "model", model.Name, "setting", setting)
	}
	if err := model.Err(); err != nil {
		return err
	}
	ctx, unload := context.WithCancelCause(ctx)
	defer func() {
		if err != nil {
			unload(err)
		}
	}()
	loaded := make(chan error, len(model.Versions)*len(model.Instances()))
	for _, number := range model.Versions {
		v, err := s.prepare(ctx, model, number)
		if err != nil {
			return err
		}
		s.mu.Lock()
		s.versions = append(s.versions, v)
		s.mu.Unlock()
		for _, instance := range model.Instances() {
			s.running.Go(func() { v.keep(ctx, instance, loaded) })
		}
	}
	for range cap(loaded) {
		if err := <-loaded; err != nil {
			return err
		}
	}
	return nil
}

// Admit implements [custody.Supervisor]. A stub is known by its process group, so a
// wrapper script may start it.
func (s *Supervisor) Admit(pid int, model string, counters *os.File) (custody.Ward, error) {
	group, err := unix.Getpgid(pid)
	s.mu.Lock()
	p := s.processes[group]
	s.mu.Unlock()
	if err != nil || pid == 0 || p == nil {
		return nil, nil
	} else if want := p.version.model.Name; model != want {
		return nil, fmt.Errorf("it declares the model %q, but its directory is %q", model, want)
	}
	return p, p.watchCounters(counters)
}

// NotReady implements [custody.Supervisor].
func (s *Supervisor) NotReady() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	down := slices.IndexFunc(s.versions, func(v *version) bool { return v.listed.Load() == 0 })
	switch {
	case s.stopping:
		return "it is stopping"
	case s.loading > 0:
		return fmt.Sprintf("%d of its %d models are still loading", s.loading, len(s.models))
	case !s.StrictReadiness:
	case len(s.failed) > 0:
		return fmt.Sprintf("the models %q failed to load", s.failed)
	case down >= 0:
		return fmt.Sprintf("model %q has no ready instance", s.versions[down].names[0])
	}
	return ""
}
