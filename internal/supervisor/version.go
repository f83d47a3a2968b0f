package supervisor

import (
	"context"
	"log/slog"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/tensorduct/tensorduct/internal/ensemble"
	"github.com/tensorduct/tensorduct/internal/repository"
	"github.com/tensorduct/tensorduct/internal/supervisor/roster"
)

// Restarts are spaced from firstDelay, doubling, until a process has served for steadyTime.
const (
	firstDelay = 100 * time.Millisecond
	maxDelay   = 30 * time.Second
	steadyTime = 10 * time.Second
)

// Version is one version of a model, in one load of the model.
type Version struct {
	roster.Version

	supervisor *Supervisor
	generation *generation
	file       string        // from the model's directory
	python     *interpreter  // nil unless the model is a Python model
	ensemble   *ensemble.Job // nil unless the model is an ensemble
	names      atomic.Pointer[[]string]
	listed     []*process // instances that take calls; Supervisor.mu guards the list
}

// Describe returns what the version is.
func (v *Version) Describe() *roster.Version { return &v.Version }

// Release ends a [Supervisor.Hold].
func (v *Version) Release() { v.generation.holds.Done() }

// Life ends when its processes are told to stop.
func (v *Version) Life() context.Context { return v.generation.life }

// prepare completes a version's config.
func (s *Supervisor) prepare(g *generation, number int64) (v *Version, err error) {
	ctx, model := g.life, g.model
	v = &Version{
		Version:    roster.Version{Model: model, Number: strconv.FormatInt(number, 10), Address: roster.Address(model.Name, number, g.number), Config: model.Config},
		supervisor: s, generation: g, python: g.python,
		file: filepath.Join(strconv.FormatInt(number, 10), model.Config.GetDefaultModelFilename()),
	}
	v.names.Store(&[]string{v.Address})
	if model.Config.GetBackend() == repository.Executable {
		return v, nil
	} else if model.IsEnsemble() {
		g.calls.Store(true)
		return v, s.prepareEnsemble(ctx, v)
	}
	if s.AutoComplete {
		p, err := v.start(toComplete, repository.Instance{Name: model.Name})
		if err != nil {
			return nil, err
		}
		defer context.AfterFunc(ctx, func() { p.kill("was stopped") })()
		if <-p.exited; p.answer.Config == nil {
			return nil, p.loadFailure()
		} else if v.Config, err = repository.Complete(v.Config, p.answer.Config); err != nil {
			return nil, err
		}
	}
	return v, repository.CheckTensors(v.Config)
}

// keep runs an instance until ctx ends. It sends the result of the first load, and
// gives up if that failed.
func (v *Version) keep(ctx context.Context, instance repository.Instance, loaded chan<- error) {
	why := toServe
	for delay := firstDelay; ; delay = min(2*delay, maxDelay) {
		p, err := v.start(why, instance)
		if err == nil {
			err = p.awaitLoad(ctx, instance)
		}
		if why == toServe {
			if loaded <- err; err != nil {
				return
			}
			why = toRestart
		}
		if began := time.Now(); err == nil {
			if err = p.oversee(ctx); time.Since(began) > steadyTime {
				delay = firstDelay
			}
		}
		if ctx.Err() != nil {
			return
		} else if !v.supervisor.Restart {
			slog.Error("instance ended", "instance", instance.Name, "reason", err)
			return
		}
		slog.Error("instance ended", "instance", instance.Name, "reason", err, "restart_in", delay)
		select {
		case <-time.After(delay):
			v.supervisor.mu.Lock()
			v.supervisor.slot(v.Model.Name).restarts[v.Number]++
			v.supervisor.mu.Unlock()
		case <-ctx.Done():
			return
		}
	}
}
