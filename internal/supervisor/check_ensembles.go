package supervisor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tensorduct/tensorduct/internal/ensemble"
	"github.com/tensorduct/tensorduct/internal/repository"
	"github.com/tensorduct/tensorduct/internal/supervisor/roster"
	"github.com/tensorduct/tensorduct/internal/tritonpb"
)

// checkEnsemble holds an ensemble's graph against its steps, as its load would. A nested ensemble is checked first.
func (c *checker) checkEnsemble(model *repository.Model) {
	if c.checked[model] || len(model.Faults) > 0 {
		return
	}
	c.checked[model] = true
	if err := checkNesting(model, func(name string) *repository.Model { return c.models[name] }); err != nil {
		addFault(model, err)
		return
	}
	var steps []ensemble.Model
	var doubts []string
	for i, step := range stepsOf(model) {
		described, doubt, err := c.describe(step)
		if err != nil {
			addFault(model, fmt.Errorf("step %d: %w", i+1, err))
		}
		if doubt != "" && !slices.Contains(doubts, doubt) {
			doubts = append(doubts, doubt)
		}
		steps = append(steps, described)
	}
	if len(model.Faults) > 0 {
		return
	}
	graph, err := ensemble.Compile(model.Config, steps)
	switch {
	case len(doubts) > 0 && err != nil:
		c.doubts[model] = fmt.Sprintf("ensemble %q has steps that are not known", model.Name)
		model.Warnings = append(model.Warnings, fmt.Sprintf("its steps cannot be checked, since %s; by their configs alone, %s", strings.Join(doubts, ", and "), err))
	case err != nil:
		addFault(model, err)
	default:
		model.Config.ModelTransactionPolicy = &tritonpb.ModelTransactionPolicy{Decoupled: graph.Decoupled()}
	}
}

// describe returns a step's model by its config, and why the model may turn out otherwise.
func (c *checker) describe(step *tritonpb.ModelEnsembling_Step) (described ensemble.Model, doubt string, err error) {
	name, version := step.GetModelName(), ensemble.StepVersion(step)
	model := c.models[name]
	switch {
	case model == nil && slices.Contains(c.independent, name) && (version == "" || version == roster.IndependentVersion):
		return described, fmt.Sprintf("model %q runs by itself", name), nil
	case model == nil:
		return described, "", fmt.Errorf("model %q is in none of %q; if a program of its own serves it, pass --independent", name, c.options.Repositories)
	case model.IsEnsemble():
		c.checkEnsemble(model)
	}
	if len(model.Faults) > 0 {
		return described, "", fmt.Errorf("model %q would fail to load", name)
	}
	if version != "" && !slices.Contains(model.VersionNames(), version) {
		return described, "", fmt.Errorf("model %q has no version %s; it serves %q", name, version, model.VersionNames())
	}
	declared, _ := repository.Schema(model.Config) // a config that is not valid is a fault, or in doubt
	return stepModel(name, declared, model.Config.GetMaxBatchSize(), model.Labels), c.doubts[model], nil
}
