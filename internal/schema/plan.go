package schema

import (
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	controlpb "github.com/tensorduct/tensorduct/proto"
)

// Set holds positions in a [List]. Sets are comparable.
type Set [MaxTensors / 64]uint64

// Add puts a position below [MaxTensors] in the set.
func (s *Set) Add(index int) { s[uint(index)/64] |= 1 << (uint(index) % 64) }

// Has reports whether the set holds a position, which may be any that is not negative.
func (s *Set) Has(index int) bool {
	return uint(index) < MaxTensors && s[uint(index)/64]&(1<<(uint(index)%64)) != 0
}

// Without returns the positions in s that are not in other.
func (s Set) Without(other Set) Set {
	for i := range s {
		s[i] &^= other[i]
	}
	return s
}

// Plan says which inputs a call sends and which outputs it wants. Plans are comparable.
type Plan struct{ Inputs, Outputs Set }

// PickOutputs sets a plan's outputs from a requested-output list. No list means all.
func (m *Model) PickOutputs(plan *Plan, names []string) error {
	if len(names) == 0 {
		plan.Outputs = m.Outputs.All
	}
	for _, name := range names {
		if _, err := m.Outputs.Pick(&plan.Outputs, name); err != nil {
			return err
		}
	}
	return nil
}

// CheckInputs fails with InvalidArgument if a plan lacks a required input.
func (m *Model) CheckInputs(plan *Plan) error {
	if missing := m.Inputs.Required.Without(plan.Inputs); missing != (Set{}) {
		return fault.New(codes.InvalidArgument, "model %q needs the inputs %s, which were not given", m.Name, m.Inputs.quote(missing))
	}
	return nil
}

// PlanFromProto validates a plan from the control channel.
func (m *Model) PlanFromProto(message *controlpb.Plan) (*Plan, error) {
	plan := new(Plan)
	for _, name := range message.GetInputs() {
		if _, err := m.Inputs.Pick(&plan.Inputs, name); err != nil {
			return nil, err
		}
	}
	if err := m.PickOutputs(plan, message.GetOutputs()); err != nil {
		return nil, err
	}
	return plan, m.CheckInputs(plan)
}

// PlanProto returns a plan as the control channel carries it.
func (m *Model) PlanProto(plan *Plan) *controlpb.Plan {
	return &controlpb.Plan{Inputs: m.Inputs.Names(plan.Inputs), Outputs: m.Outputs.Names(plan.Outputs)}
}
