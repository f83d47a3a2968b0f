package supervisor

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/tensorduct/tensorduct/control"
	"github.com/tensorduct/tensorduct/internal/ensemble"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/repository"
	"github.com/tensorduct/tensorduct/internal/retry"
	"github.com/tensorduct/tensorduct/internal/schema"
	"github.com/tensorduct/tensorduct/internal/supervisor/roster"
	"github.com/tensorduct/tensorduct/internal/tritonpb"
	controlpb "github.com/tensorduct/tensorduct/proto"
)

// independentWait is how long an ensemble's load waits for a step that is in no
// repository, and whose stub may be starting beside the daemon.
const independentWait = 5 * time.Second

func stepsOf(model *repository.Model) []*tritonpb.ModelEnsembling_Step {
	return model.Config.GetEnsembleScheduling().GetStep()
}

// prepareEnsemble loads the steps that are not loaded, and checks the graph against them.
func (s *Supervisor) prepareEnsemble(ctx context.Context, v *Version) (err error) {
	if err := s.checkNesting(v.Model, nil, map[string]bool{}); err != nil {
		return err
	}
	job := ensemble.Job{StrictOutputs: s.StrictOutputs, DrainTimeout: s.ExitTimeout}
	failures := make([]error, len(stepsOf(v.Model)))
	var loads sync.WaitGroup
	for i, step := range stepsOf(v.Model) {
		loads.Go(func() { failures[i] = s.require(ctx, step.GetModelName()) })
	}
	loads.Wait()
	for i, step := range stepsOf(v.Model) {
		var model ensemble.Model
		if err = failures[i]; err == nil {
			model, err = s.describe(ctx, step.GetModelName(), s.versionOf(step), independentWait)
		}
		if err != nil {
			return fmt.Errorf("step %d: %w", i+1, err)
		}
		job.Models = append(job.Models, model)
	}
	graph, err := ensemble.Compile(v.Config, job.Models)
	if err != nil {
		return err
	}
	if v.Config = proto.CloneOf(v.Config); graph.Decoupled() {
		v.Config.ModelTransactionPolicy = &tritonpb.ModelTransactionPolicy{Decoupled: true}
	}
	v.inheritLabels(graph.Labels())
	job.Config, err = proto.Marshal(v.Config)
	v.ensemble = &job
	return err
}

// inheritLabels adds its steps' labels to an ensemble's own, in a copy of its model.
func (v *Version) inheritLabels(inherited map[string][]string) {
	model := *v.Model
	model.Labels = map[string][]string{}
	maps.Copy(model.Labels, inherited)
	maps.Copy(model.Labels, v.Model.Labels)
	v.Model = &model
}

// versionOf returns the version that a step calls, which is empty for the newest. A
// model_version of 0 is also what a config has that leaves it out.
func (s *Supervisor) versionOf(step *tritonpb.ModelEnsembling_Step) string {
	g := s.current(step.GetModelName())
	if step.GetModelVersion() == 0 && g != nil && slices.Contains(g.model.Versions, 0) {
		return "0"
	}
	return ensemble.StepVersion(step)
}

// checkNesting refuses an ensemble that contains itself, whose load would wait for itself.
func (s *Supervisor) checkNesting(model *repository.Model, path []string, seen map[string]bool) error {
	path = append(path, model.Name)
	for _, step := range stepsOf(model) {
		name := step.GetModelName()
		if slices.Contains(path, name) {
			return fmt.Errorf("the ensembles form a cycle: %s", strings.Join(append(path, name), " -> "))
		} else if seen[name] {
			continue
		}
		seen[name] = true
		var inner *repository.Model
		if g := s.current(name); g != nil {
			inner = g.model
		} else {
			inner, _ = repository.Find(s.Repositories, name, s.GPUs, repository.Override{}) // it may be independent
		}
		if inner != nil {
			if err := s.checkNesting(inner, path, seen); err != nil {
				return err
			}
		}
	}
	return nil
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

// require waits for a step's load, or makes one if the model is in a repository.
func (s *Supervisor) require(ctx context.Context, name string) error {
	for pace := retry.Start(); pace.Wait(ctx); {
		s.mu.Lock()
		slot := s.slots[name]
		loading, settled := slot != nil && slot.state == roster.Loading, slot != nil && (slot.current != nil || slot.missed && s.loading > 0)
		s.mu.Unlock()
		if settled {
			return nil
		} else if loading {
			continue
		}
		if model, err := repository.Find(s.Repositories, name, s.GPUs, repository.Override{}); err == nil && s.Explicit {
			isAbsent := func(current *generation) bool { return current == nil }
			return s.load(ctx, model, func() error { return s.replace(ctx, model, asStep, isAbsent) })
		}
		return nil
	}
	return context.Cause(ctx)
}

// describe returns what a model declares, whoever started it.
func (s *Supervisor) describe(ctx context.Context, name, version string, wait time.Duration) (ensemble.Model, error) {
	address := name
	var labels map[string][]string
	v, err := s.Hold(name, version)
	if err == nil {
		defer v.Release()
		labels = v.Model.Labels
		if version != "" {
			address += ":" + version
		}
		if v.Config.GetBackend() != repository.Executable {
			declared, err := repository.Schema(v.Config)
			return stepModel(address, declared, v.Config.GetMaxBatchSize(), labels), err
		}
	} else if fault.Code(err) != codes.NotFound || s.current(name) != nil || version != "" && version != roster.IndependentVersion {
		return ensemble.Model{}, err
	}
	declared, askErr := s.askControl(ctx, address, wait)
	if askErr != nil {
		return ensemble.Model{}, cmp.Or(err, fault.With(codes.Unavailable, askErr))
	}
	return stepModel(address, declared, 0, labels), nil
}

func stepModel(address string, declared *schema.Model, maxBatch int32, labels map[string][]string) ensemble.Model {
	if declared == nil {
		return ensemble.Model{}
	}
	return ensemble.Model{Address: address, Inputs: declared.Inputs.Specs, Outputs: declared.Outputs.Specs, Decoupled: declared.Decoupled, MaxBatch: maxBatch, Labels: labels}
}

func (s *Supervisor) askControl(ctx context.Context, name string, wait time.Duration) (*schema.Model, error) {
	client, err := control.NewClient(s.Socket)
	if err != nil {
		return nil, err
	}
	defer client.Close() //nolint:errcheck // it fails only the second time
	waiting, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	_ = client.WaitReady(waiting, name) // GetModel says what is missing
	declared, err := client.GetModel(ctx, &controlpb.GetModelRequest{Name: name})
	if err != nil {
		return nil, fault.From(err)
	}
	return schema.FromProto(declared)
}

// missingStep describes a step of an ensemble that has been unloaded, or that no longer serves
// the version which the ensemble names. It needs s.mu held.
func (s *Supervisor) missingStep(model *repository.Model) string {
	for _, step := range stepsOf(model) {
		name, version := step.GetModelName(), ensemble.StepVersion(step)
		switch slot := s.slots[name]; {
		case slot == nil || !slices.Contains(s.slots[model.Name].needs, slot):
		case slot.current == nil:
			return fmt.Sprintf("model %q", name)
		case s.served(name, version) == nil:
			return fmt.Sprintf("version %s of model %q", version, name)
		}
	}
	return ""
}

// unloadSteps unloads the steps that were loaded only for ensembles, of which none is left.
func (s *Supervisor) unloadSteps(model *repository.Model) {
	var unloads sync.WaitGroup
	for _, step := range stepsOf(model) {
		name := step.GetModelName()
		s.mu.Lock()
		slot := s.slots[name]
		unused := slot != nil && slot.origin == asStep
		for _, other := range s.slots {
			unused = unused && (other.current == nil || !slices.Contains(other.needs, slot)) &&
				(other.state != roster.Loading || !slices.Contains(other.planned, name))
		}
		s.mu.Unlock()
		if unused {
			unloads.Go(func() { _ = s.Unload(s.alive, name, true) }) // it fails only when all are stopping
		}
	}
	unloads.Wait()
}
