package schema

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	controlpb "github.com/tensorduct/tensorduct/proto"
)

func TestPlans(t *testing.T) {
	inputs := numbered(2)
	inputs[1].Optional = true
	m, err := New("m", inputs, numbered(3), false)
	require.NoError(t, err)
	parse := func(inputs, outputs string) (*Plan, error) {
		return m.PlanFromProto(&controlpb.Plan{Inputs: strings.Fields(inputs), Outputs: strings.Fields(outputs)})
	}

	plan, err := parse("t1 t0", "t2 t0")
	require.NoError(t, err)
	assert.Equal(t, &Plan{Inputs: Set{0b11}, Outputs: Set{0b101}}, plan)
	assert.EqualExportedValues(t, &controlpb.Plan{Inputs: []string{"t0", "t1"}, Outputs: []string{"t0", "t2"}}, m.PlanProto(plan))
	plan, err = parse("t0", "")
	require.NoError(t, err)
	assert.Equal(t, &Plan{Inputs: Set{0b1}, Outputs: Set{0b111}}, plan, "no list means all")

	for want, names := range map[string][2]string{
		`model "m" has no input "t2"; its inputs are ["t0" "t1"]`:       {"t0 t2", ""},
		`model "m" has no output "x"; its outputs are ["t0" "t1" "t2"]`: {"t0", "x"},
		`input "t0" of model "m" is named twice`:                        {"t0 t0", ""},
		`output "t1" of model "m" is named twice`:                       {"t0", "t1 t1"},
		`model "m" needs the inputs ["t0"], which were not given`:       {"t1", ""},
	} {
		_, err := parse(names[0], names[1])
		assertInvalid(t, err, want)
	}
}

func TestErrorsStayShort(t *testing.T) {
	specs := numbered(MaxTensors)
	for i := range specs {
		specs[i].Name += strings.Repeat("n", 250)
	}
	m, err := New("m", specs, nil, false)
	require.NoError(t, err)
	for _, inputs := range [][]string{nil, {strings.Repeat("x", 10000)}} {
		_, err := m.PlanFromProto(&controlpb.Plan{Inputs: inputs})
		assertInvalid(t, err, "and 508 more")
		assert.Less(t, len(err.Error()), 2048)
	}
}
