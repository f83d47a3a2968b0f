// Package ensemble runs the steps of an ensemble_scheduling config. An ensemble is an
// ordinary stub that is a backend of its steps, and passes tensors on by reference.
package ensemble

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/tensorduct/tensorduct/internal/repository"
	"github.com/tensorduct/tensorduct/internal/schema"
	"github.com/tensorduct/tensorduct/internal/tritonpb"
	"github.com/tensorduct/tensorduct/tensor"
)

// Model is what an ensemble needs to know about a step's model.
type Model struct {
	Address         string // to call it by
	Inputs, Outputs []tensor.Spec
	Decoupled       bool
	Sequences       bool // it has them, or is an ensemble with a step that has
	MaxBatch        int32
	Labels          map[string][]string `json:"-"` // the names of classes, by output; only the daemon needs them
}

// Graph is a checked ensemble. It is immutable.
type Graph struct {
	declared *schema.Model
	steps    []*step // each after those that it needs
	inputs   []input // as declared
	outputs  []edge  // likewise
	nodes    int
	labels   map[string][]string
}

// input is a tensor that the caller gives.
type input struct {
	*node
	reshape *reshape // from the caller's shape, or nil
}

// node is one of the ensemble's tensors.
type node struct {
	name     string
	index    int
	spec     tensor.Spec // as its maker declares it
	batched  bool
	producer *step // nil for an input
}

// scope returns the decoupled step that makes this tensor anew with each of its
// responses, or nil if it is made once.
func (n *node) scope() *step {
	if n.producer == nil {
		return nil
	} else if n.producer.model.Decoupled {
		return n.producer
	}
	return n.producer.scope
}

// edge joins a node to one of a model's tensors.
type edge struct {
	*node
	as      tensor.Spec
	rebatch bool     // one side has a batch dimension, of 1, that the other lacks
	reshape *reshape // to the caller's shape, for an output of the ensemble; or nil
}

type step struct {
	number          int // from 1, in the config
	name            string
	model           Model
	inputs, outputs []edge
	scope           *step // the decoupled step for whose every response it runs, or nil
}

func (s *step) String() string { return fmt.Sprintf("step %d (model %q)", s.number, s.name) }

// within reports whether a scope is outer, or lies in it.
func within(scope, outer *step) bool {
	for scope != outer && scope != nil {
		scope = scope.scope
	}
	return scope == outer
}

// StepVersion returns a step's model_version as text, which is empty for the newest.
func StepVersion(s *tritonpb.ModelEnsembling_Step) string {
	if s.GetModelVersion() <= 0 { // a config that leaves it out has 0
		return ""
	}
	return strconv.FormatInt(s.GetModelVersion(), 10)
}

// Compile checks a config against its steps' models, which come in the steps' order.
func Compile(config *tritonpb.ModelConfig, models []Model) (g *Graph, err error) {
	g = &Graph{labels: map[string][]string{}}
	if g.declared, err = repository.Schema(config); err != nil {
		return nil, err
	}
	nodes, batched := map[string]*node{}, config.GetMaxBatchSize() > 0
	for i, spec := range g.declared.Inputs.Specs {
		inner := stepsView(spec, config.GetInput()[i].GetReshape(), batched)
		nodes[spec.Name] = &node{name: spec.Name, index: len(nodes), spec: inner, batched: batched}
		g.inputs = append(g.inputs, input{nodes[spec.Name], newReshape(spec.Shape, inner.Shape)})
	}
	var steps []*step
	configured := config.GetEnsembleScheduling().GetStep()
	for i, c := range configured {
		s := &step{number: i + 1, name: c.GetModelName(), model: models[i]}
		if most := s.model.MaxBatch; most > 0 && most < config.GetMaxBatchSize() {
			return nil, fmt.Errorf("%s has max_batch_size %d, below the ensemble's %d", s, most, config.GetMaxBatchSize())
		} else if err := s.produce(c.GetOutputMap(), nodes); err != nil {
			return nil, fmt.Errorf("%s: %w", s, err)
		}
		steps = append(steps, s)
	}
	for i, s := range steps {
		if err := s.consume(configured[i].GetInputMap(), nodes); err != nil {
			return nil, fmt.Errorf("%s: %w", s, err)
		}
	}
	for i, spec := range g.declared.Outputs.Specs {
		if err := g.addOutput(nodes, spec, config.GetOutput()[i], batched); err != nil {
			return nil, fmt.Errorf("output %q: %w", spec.Name, err)
		}
	}
	g.nodes = len(nodes)
	return g, g.order(steps)
}

func (g *Graph) addOutput(nodes map[string]*node, spec tensor.Spec, config *tritonpb.ModelOutput, batched bool) error {
	inner := stepsView(spec, config.GetReshape(), batched)
	e, err := join(nodes, spec.Name, inner, batched)
	if err != nil {
		return err
	}
	e.reshape = newReshape(inner.Shape, spec.Shape)
	g.outputs = append(g.outputs, e)
	if config.GetLabelFilename() == "" && e.producer != nil {
		if labels, found := e.producer.model.Labels[e.spec.Name]; found {
			g.labels[spec.Name] = labels
		}
	}
	return nil
}

// Labels returns, by output, the labels that the ensemble inherits: an output with no
// label_filename of its own has those of the step's output that it is.
func (g *Graph) Labels() map[string][]string { return maps.Clone(g.labels) }

// Decoupled reports whether an output comes from a decoupled step, or from after one.
func (g *Graph) Decoupled() bool {
	return g.declared.Decoupled || slices.ContainsFunc(g.outputs, func(e edge) bool { return e.scope() != nil })
}

func find(specs []tensor.Spec, noun, name string) (tensor.Spec, error) {
	i := slices.IndexFunc(specs, func(spec tensor.Spec) bool { return spec.Name == name })
	if i < 0 {
		return tensor.Spec{}, fmt.Errorf("the model has no %s %q; a key of %[1]s_map is the model's name for a tensor", noun, name)
	}
	return specs[i], nil
}

func (s *step) produce(outputMap map[string]string, nodes map[string]*node) error {
	if len(outputMap) == 0 {
		return errors.New("it has no output_map")
	}
	for _, key := range slices.Sorted(maps.Keys(outputMap)) {
		spec, err := find(s.model.Outputs, "output", key)
		name := outputMap[key]
		if err != nil {
			return err
		} else if nodes[name] != nil {
			return fmt.Errorf("tensor %q is already an input of the ensemble, or made by another step", name)
		}
		nodes[name] = &node{name: name, index: len(nodes), spec: spec, batched: s.model.MaxBatch > 0, producer: s}
		s.outputs = append(s.outputs, edge{node: nodes[name], as: spec})
	}
	return nil
}

func (s *step) consume(inputMap map[string]string, nodes map[string]*node) error {
	for _, key := range slices.Sorted(maps.Keys(inputMap)) {
		spec, err := find(s.model.Inputs, "input", key)
		if err != nil {
			return err
		}
		e, err := join(nodes, inputMap[key], spec, s.model.MaxBatch > 0)
		if err != nil {
			return fmt.Errorf("input %q: %w", key, err)
		}
		s.inputs = append(s.inputs, e)
	}
	for _, spec := range s.model.Inputs {
		if _, mapped := inputMap[spec.Name]; !mapped && !spec.Optional {
			return fmt.Errorf("its input_map lacks the input %q", spec.Name)
		}
	}
	return nil
}

// join checks that a tensor could suit whoever takes it.
func join(nodes map[string]*node, name string, as tensor.Spec, batched bool) (edge, error) {
	e := edge{node: nodes[name], as: as}
	if e.node == nil {
		return e, fmt.Errorf("tensor %q is no input of the ensemble, and no step makes it", name)
	}
	made, taken := e.spec.Shape, as.Shape
	if e.batched && !batched && len(made) == len(taken)+1 {
		made, e.rebatch = made[1:], true
	} else if batched && !e.batched && len(taken) == len(made)+1 {
		taken, e.rebatch = taken[1:], true
	}
	agree := e.spec.AnyShape || as.AnyShape || slices.EqualFunc(made, taken, func(a, b int64) bool { return a == b || a == -1 || b == -1 })
	if !agree || e.spec.DataType != as.DataType {
		return e, fmt.Errorf("it is %s %s, but tensor %q is %s %s", as.DataType, as.Shape, name, e.spec.DataType, e.spec.Shape)
	}
	return e, nil
}

// order sorts the steps, and gives each the innermost scope of its inputs.
func (g *Graph) order(waiting []*step) error {
	blocked := func(e edge) bool { return e.producer != nil && !slices.Contains(g.steps, e.producer) }
	for len(waiting) > 0 {
		i := slices.IndexFunc(waiting, func(s *step) bool { return !slices.ContainsFunc(s.inputs, blocked) })
		if i < 0 {
			var path []*step
			s := waiting[0]
			for ; !slices.Contains(path, s); s = s.inputs[slices.IndexFunc(s.inputs, blocked)].producer {
				path = append(path, s)
			}
			return fmt.Errorf("the steps form a cycle, in which each needs the next: %s", path[slices.Index(path, s):])
		}
		s := waiting[i]
		for _, e := range s.inputs {
			if within(e.scope(), s.scope) {
				s.scope = e.scope()
			} else if !within(s.scope, e.scope()) {
				return fmt.Errorf("%s joins the responses of the decoupled %s and %s, which need not pair up", s, s.scope, e.scope())
			}
		}
		g.steps, waiting = append(g.steps, s), slices.Delete(waiting, i, i+1)
	}
	return nil
}
