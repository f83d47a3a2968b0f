// Package schema is a model's validated metadata, and the one place where the
// daemon, stubs and backends check tensor names against it.
package schema

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/tensorduct/tensorduct/internal/fault"
	controlpb "github.com/tensorduct/tensorduct/proto"
	"github.com/tensorduct/tensorduct/tensor"
)

const (
	// MaxTensors is the most inputs, and the most outputs, that a model may declare.
	MaxTensors   = 512
	maxNameBytes = 255
	// maxQuotedBytes bounds the names that an error lists. Its message may travel
	// in a gRPC trailer, of which many clients accept only 8 KiB.
	maxQuotedBytes = 1024
)

// Model is immutable.
type Model struct {
	Name            string
	Inputs, Outputs List
	Decoupled       bool
	Scheduling      Scheduling
	Subscription    *controlpb.Subscription // nil unless this declares a topic's subscriber
}

// List is a model's inputs or its outputs.
type List struct {
	Specs    []tensor.Spec
	All      Set
	Required Set

	model, noun string
	byName      map[string]int
}

// New validates a model's metadata. It fails with InvalidArgument.
func New(name string, inputs, outputs []tensor.Spec, decoupled bool) (*Model, error) {
	if err := CheckModelName(name); err != nil {
		return nil, err
	}
	m := &Model{Name: name, Decoupled: decoupled}
	if err := errors.Join(m.Inputs.init(name, "input", inputs), m.Outputs.init(name, "output", outputs)); err != nil {
		return nil, fault.New(codes.InvalidArgument, "model %q: %w", name, err)
	}
	return m, nil
}

// CheckModelName fails with InvalidArgument if no model can have this name.
func CheckModelName(name string) error { return CheckName("model", name) }

// CheckName is [CheckModelName] for a thing that a noun describes.
func CheckName(noun, name string) error {
	if err := checkName(name); err != nil {
		return fault.New(codes.InvalidArgument, "%s: %w", noun, err)
	}
	return nil
}

// checkName keeps names fit to print on one line.
func checkName(name string) error {
	switch {
	case name == "":
		return errors.New("the name is empty")
	case len(name) > maxNameBytes:
		return fmt.Errorf("the name has %d bytes, the limit is %d", len(name), maxNameBytes)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		return fmt.Errorf("the name %q is not UTF-8 free of control characters", name)
	}
	return nil
}

func (l *List) init(model, noun string, specs []tensor.Spec) error {
	if len(specs) > MaxTensors {
		return fmt.Errorf("it declares %d %ss, the limit is %d", len(specs), noun, MaxTensors)
	}
	*l = List{Specs: CloneSpecs(specs), model: model, noun: noun, byName: make(map[string]int, len(specs))}
	for i, spec := range specs {
		if err := checkName(spec.Name); err != nil {
			return fmt.Errorf("%s %d: %w", noun, i, err)
		}
		if _, repeated := l.byName[spec.Name]; repeated {
			return fmt.Errorf("%s %q is declared twice", noun, spec.Name)
		}
		if err := checkSpec(spec); err != nil {
			return fmt.Errorf("%s %q: %w", noun, spec.Name, err)
		}
		l.byName[spec.Name] = i
		l.All.Add(i)
		if !spec.Optional {
			l.Required.Add(i)
		}
	}
	return nil
}

func checkSpec(spec tensor.Spec) error {
	switch {
	case !spec.DataType.Valid():
		return errors.New("it has no valid datatype")
	case len(spec.Shape) > tensor.MaxRank:
		return fmt.Errorf("shape has %d dimensions, the limit is %d", len(spec.Shape), tensor.MaxRank)
	case spec.AnyShape && len(spec.Shape) > 0:
		return fmt.Errorf("it declares both any shape and shape %s", spec.Shape)
	case slices.ContainsFunc(spec.Shape, func(dim int64) bool { return dim < -1 }):
		return fmt.Errorf("shape %s has a dimension below -1", spec.Shape)
	}
	return nil
}

// CloneSpecs returns a copy that shares no memory with specs.
func CloneSpecs(specs []tensor.Spec) []tensor.Spec {
	specs = slices.Clone(specs)
	for i := range specs {
		specs[i].Shape = slices.Clone(specs[i].Shape)
	}
	return specs
}

// Find returns a tensor's position in the list.
func (l *List) Find(name string) (index int, ok bool) {
	if len(l.Specs) > 8 {
		index, ok = l.byName[name]
		return index, ok
	}
	last := len(name) - 1 // a cheap first test; no declared name is empty
	for i := range l.Specs {
		if other := l.Specs[i].Name; len(other) == len(name) && other[last] == name[last] && other == name {
			return i, true
		}
	}
	return 0, false
}

// FindNew returns the position of a tensor that is not yet in set. An unknown or
// repeated name fails with InvalidArgument.
func (l *List) FindNew(set *Set, name string) (int, error) {
	index, ok := l.Find(name)
	if !ok {
		return 0, fault.New(codes.InvalidArgument, "model %q has no %s %.*q; its %ss are %s",
			l.model, l.noun, maxNameBytes, name, l.noun, l.quote(l.All))
	}
	if set.Has(index) {
		return 0, fault.New(codes.InvalidArgument, "%s %q of model %q is named twice", l.noun, name, l.model)
	}
	return index, nil
}

// Pick is [List.FindNew], and adds the tensor to set.
func (l *List) Pick(set *Set, name string) (int, error) {
	index, err := l.FindNew(set, name)
	if err == nil {
		set.Add(index)
	}
	return index, err
}

// Names returns the names of the tensors in set, in declared order.
func (l *List) Names(set Set) []string {
	names := []string{}
	for i := range l.Specs {
		if set.Has(i) {
			names = append(names, l.Specs[i].Name)
		}
	}
	return names
}

// quote lists the names in set for an error, or the first of them if they are long.
func (l *List) quote(set Set) string {
	names, sizeBytes := l.Names(set), 0
	for i, name := range names {
		if sizeBytes += len(name) + len(`"" `); sizeBytes > maxQuotedBytes {
			return fmt.Sprintf("%q and %d more", names[:i], len(names)-i)
		}
	}
	return fmt.Sprintf("%q", names)
}

// FromProto validates metadata from the control channel.
func FromProto(model *controlpb.Model) (*Model, error) {
	m, err := New(model.GetName(), specsFromProto(model.GetInputs()), specsFromProto(model.GetOutputs()), model.GetDecoupled())
	if err != nil {
		return nil, err
	}
	m.Scheduling, m.Subscription = schedulingFromProto(model.GetScheduling()), model.GetSubscription()
	return m, nil
}

// Proto returns the model as the control channel carries it.
func (m *Model) Proto() *controlpb.Model {
	return &controlpb.Model{
		Name: m.Name, Inputs: m.Inputs.proto(), Outputs: m.Outputs.proto(), Decoupled: m.Decoupled,
		Scheduling: m.Scheduling.proto(), Subscription: m.Subscription,
	}
}

// Interchangeable reports whether two instances can serve under one name.
func (m *Model) Interchangeable(other *Model) bool {
	ours, theirs := m.Proto(), other.Proto()
	ours.Scheduling, theirs.Scheduling = nil, nil
	return proto.Equal(ours, theirs) && m.Scheduling.Sequences == other.Scheduling.Sequences
}

func specsFromProto(messages []*controlpb.TensorSpec) []tensor.Spec {
	specs := make([]tensor.Spec, len(messages))
	for i, m := range messages {
		specs[i] = tensor.Spec{Name: m.GetName(), Shape: m.GetShape(), AnyShape: m.GetAnyShape(), Optional: m.GetOptional()}
		if code := m.GetDataType(); code == code&0xff {
			specs[i].DataType = tensor.DataType(code)
		}
	}
	return specs
}

func (l *List) proto() []*controlpb.TensorSpec {
	messages := make([]*controlpb.TensorSpec, len(l.Specs))
	for i, spec := range l.Specs {
		messages[i] = &controlpb.TensorSpec{
			Name: spec.Name, DataType: controlpb.DataType(spec.DataType), Shape: spec.Shape,
			AnyShape: spec.AnyShape, Optional: spec.Optional,
		}
	}
	return messages
}
