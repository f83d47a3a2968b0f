package supervisor

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tensorduct/tensorduct/internal/ensemble"
	"github.com/tensorduct/tensorduct/internal/repository"
	"github.com/tensorduct/tensorduct/internal/retry"
	"github.com/tensorduct/tensorduct/internal/tritonpb"
)

// independentWait is how long an ensemble's load waits for a step that is in no
// repository, and whose stub may be starting beside the daemon.
const independentWait = 5 * time.Second

func stepsOf(model *repository.Model) []*tritonpb.ModelEnsembling_Step {
	return model.Config.GetEnsembleScheduling().GetStep()
}

// prepareEnsemble loads the steps that are not loaded, and checks the graph against the steps.
func (s *Supervisor) prepareEnsemble(ctx context.Context, v *Version) (err error) {
	if err := checkNesting(v.Model, s.findStep); err != nil {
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
		err := failures[i]
		if err == nil {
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
	v.Config = proto.CloneOf(v.Config)
	if graph.Decoupled() {
		v.Config.ModelTransactionPolicy = &tritonpb.ModelTransactionPolicy{Decoupled: true}
	}
	v.inheritLabels(graph.Labels())
	job.Config, err = proto.Marshal(v.Config)
	v.ensemble = &job
	return err
}

// inheritLabels adds the steps' labels to an ensemble's own labels, in a copy of the model.
func (v *Version) inheritLabels(inherited map[string][]string) {
	model := *v.Model
	model.Labels = map[string][]string{}
	maps.Copy(model.Labels, inherited)
	maps.Copy(model.Labels, v.Model.Labels)
	v.Model = &model
}

// versionOf returns the version that a step calls, which is empty for the newest. A
// config that leaves out model_version has 0 there, so 0 means version 0 only if the model has a version 0.
func (s *Supervisor) versionOf(step *tritonpb.ModelEnsembling_Step) string {
	g := s.current(step.GetModelName())
	if step.GetModelVersion() == 0 && g != nil && slices.Contains(g.model.Versions, 0) {
		return "0"
	}
	return ensemble.StepVersion(step)
}

// findStep returns nil for a model that is in no repository, and so may be independent.
func (s *Supervisor) findStep(name string) *repository.Model {
	if g := s.current(name); g != nil {
		return g.model
	}
	model, _ := repository.Find(s.Repositories, name, s.Host, repository.Override{})
	return model
}

// checkNesting refuses an ensemble that contains itself, whose load would wait for itself.
func checkNesting(model *repository.Model, find func(name string) *repository.Model) error {
	seen := map[string]bool{}
	var visit func(model *repository.Model, path []string) error
	visit = func(model *repository.Model, path []string) error {
		path = append(path, model.Name)
		for _, step := range stepsOf(model) {
			name := step.GetModelName()
			if slices.Contains(path, name) {
				return fmt.Errorf("the ensembles form a cycle: %s", strings.Join(append(path, name), " -> "))
			}
			if seen[name] {
				continue
			}
			seen[name] = true
			inner := find(name)
			if inner == nil {
				continue
			}
			if err := visit(inner, path); err != nil {
				return err
			}
		}
		return nil
	}
	return visit(model, nil)
}

// require waits for a step's load, or loads the step from a repository.
func (s *Supervisor) require(ctx context.Context, name string) error {
	for pace := retry.Start(); pace.Wait(ctx); {
		s.mu.Lock()
		slot := s.slots[name]
		underWay := slot != nil && slot.phase == loading
		settled := slot != nil && (slot.current != nil || slot.missed && s.starting > 0)
		s.mu.Unlock()
		if settled {
			return nil
		} else if underWay {
			continue
		}
		if model, err := repository.Find(s.Repositories, name, s.Host, repository.Override{}); err == nil && s.Explicit {
			isAbsent := func(current *generation) bool { return current == nil }
			return s.load(ctx, model, func() error { return s.replace(ctx, model, asStep, isAbsent) })
		}
		return nil
	}
	return context.Cause(ctx)
}

// missingStep describes a step of an ensemble that has been unloaded, or that no longer serves
// the version which the ensemble names. The caller holds s.mu.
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
				(other.phase != loading || !slices.Contains(other.planned, name))
		}
		s.mu.Unlock()
		if unused {
			unloads.Go(func() { _ = s.Unload(s.alive, name, true) }) // Unload fails only when the supervisor is stopping
		}
	}
	unloads.Wait()
}
