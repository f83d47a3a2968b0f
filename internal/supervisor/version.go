package supervisor

import (
	"context"
	"path/filepath"
	"strconv"
	"sync/atomic"

	"github.com/tensorduct/tensorduct/internal/ensemble"
	"github.com/tensorduct/tensorduct/internal/repository"
	"github.com/tensorduct/tensorduct/internal/supervisor/roster"
)

// Version is one version of a model, in one load of the model.
type Version struct {
	roster.Version

	supervisor *Supervisor
	generation *generation
	file       string        // from the model's directory
	python     *interpreter  // nil unless the model runs in Python
	ensemble   *ensemble.Job // nil unless the model is an ensemble
	names      atomic.Pointer[[]string]
	listed     []*process // instances that take calls; Supervisor.mu guards the list
}

// Describe returns what the version is.
func (v *Version) Describe() *roster.Version { return &v.Version }

func (v *Version) title() string { return v.Model.Name + ":" + v.Number }

// Release ends a [Supervisor.Hold].
func (v *Version) Release() { v.generation.holds.Done() }

// Life ends when the version's processes are told to stop.
func (v *Version) Life() context.Context { return v.generation.life }

// prepare completes a version's config.
func (s *Supervisor) prepare(g *generation, number int64) (*Version, error) {
	model, name := g.model, strconv.FormatInt(number, 10)
	v := &Version{
		Version:    roster.Version{Model: model, Number: name, Address: roster.Address(model.Name, number, g.number), Config: model.Config},
		supervisor: s, generation: g, python: g.python,
		file: filepath.Join(name, model.Config.GetDefaultModelFilename()),
	}
	v.names.Store(&[]string{v.Address})
	if model.Config.GetBackend() == repository.Executable {
		return v, nil
	}
	if model.IsEnsemble() {
		g.calls.Store(true)
		return v, s.prepareEnsemble(g.life, v)
	}
	if s.AutoComplete && model.MayComplete() {
		if err := v.autoComplete(g.life); err != nil {
			return nil, err
		}
	}
	return v, repository.CheckTensors(v.Config)
}

// autoComplete runs a Python model's auto_complete_config, in a process of its own.
func (v *Version) autoComplete(ctx context.Context) error {
	p, err := v.start(toComplete, repository.Instance{Name: v.Model.Name})
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { p.kill("was stopped") })()
	<-p.exited
	if p.answer.Config == nil {
		return p.loadFailure()
	}
	v.Config, err = repository.Complete(v.Config, p.answer.Config)
	return err
}
