package schema

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	controlpb "github.com/tensorduct/tensorduct/proto"
	"github.com/tensorduct/tensorduct/tensor"
)

// numbered returns specs named t0, t1 and so on.
func numbered(count int) []tensor.Spec {
	specs := make([]tensor.Spec, count)
	for i := range specs {
		specs[i] = tensor.Spec{Name: fmt.Sprint("t", i), DataType: tensor.FP32}
	}
	return specs
}

func assertInvalid(t *testing.T, err error, message string) {
	t.Helper()
	assert.ErrorContains(t, err, message)
	assert.Equal(t, codes.InvalidArgument, fault.Code(err), message)
}

func TestInvalidNames(t *testing.T) {
	for name, want := range map[string]string{
		"": "is empty", strings.Repeat("n", 256): "256 bytes", "a\tb": "control characters", "\xff": "not UTF-8",
	} {
		_, err := New(name, nil, nil, false)
		assertInvalid(t, err, want)
		_, err = New("m", []tensor.Spec{{Name: name, DataType: tensor.FP32}}, nil, false)
		assertInvalid(t, err, want)
	}
	assert.NoError(t, CheckModelName("modèle/1 "+strings.Repeat("n", 245)))
}

func TestInvalidSpecs(t *testing.T) {
	for want, specs := range map[string][]tensor.Spec{
		"it declares 513":                 numbered(MaxTensors + 1),
		`"t0" is declared twice`:          append(numbered(2), numbered(1)...),
		`"x": it has no valid datatype`:   {{Name: "x"}},
		`"x": shape has 65 dimensions`:    {{Name: "x", DataType: tensor.Bool, Shape: make(tensor.Shape, 65)}},
		`"x": it declares both`:           {{Name: "x", DataType: tensor.Bool, Shape: tensor.Shape{1}, AnyShape: true}},
		`"x": shape [-2] has a dimension`: {{Name: "x", DataType: tensor.Bool, Shape: tensor.Shape{-2}}},
	} {
		_, err := New("m", specs, nil, false)
		assertInvalid(t, err, want)
		_, err = New("m", nil, specs, false)
		assertInvalid(t, err, want)
	}
}

func TestProtoRoundTrip(t *testing.T) {
	inputs := []tensor.Spec{
		{Name: "a", DataType: tensor.BF16, Shape: tensor.Shape{-1, 0, 1 << 40}},
		{Name: "b", DataType: tensor.Bytes, AnyShape: true, Optional: true},
	}
	m, err := New("m", inputs, numbered(1), true)
	require.NoError(t, err)
	inputs[0].Shape[0] = 5
	assert.EqualValues(t, -1, m.Inputs.Specs[0].Shape[0], "the model has its own copy")

	again, err := FromProto(m.Proto())
	require.NoError(t, err)
	assert.Equal(t, m, again)
}

func TestDataTypesMatchTheProto(t *testing.T) {
	for code := range int32(512) {
		name, known := controlpb.DataType_name[code]
		m, err := FromProto(&controlpb.Model{Name: "m", Inputs: []*controlpb.TensorSpec{{Name: "x", DataType: controlpb.DataType(code)}}})
		if !known || code == 0 {
			assertInvalid(t, err, "no valid datatype")
			continue
		}
		require.NoError(t, err)
		assert.Equal(t, name, "DATA_TYPE_"+m.Inputs.Specs[0].DataType.String())
	}
}

func TestFind(t *testing.T) {
	for _, count := range []int{0, 8, 9, MaxTensors} {
		m, err := New("m", numbered(count), nil, false)
		require.NoError(t, err)
		for want, spec := range m.Inputs.Specs {
			index, ok := m.Inputs.Find(spec.Name)
			assert.True(t, ok && index == want && m.Inputs.All.Has(index), spec.Name)
		}
		_, ok := m.Inputs.Find("absent")
		assert.False(t, ok)
		assert.False(t, m.Inputs.All.Has(count))
	}
}
