package ensemble

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/prototext"

	"github.com/tensorduct/tensorduct/internal/tritonpb"
	"github.com/tensorduct/tensorduct/tensor"
)

func vector(name string, shape ...int64) tensor.Spec {
	return tensor.Spec{Name: name, DataType: tensor.FP32, Shape: shape}
}

var testModels = map[string]Model{
	"map":     {Inputs: []tensor.Spec{vector("a", -1)}, Outputs: []tensor.Spec{vector("y", 3)}},
	"join":    {Inputs: []tensor.Spec{vector("a", -1), vector("b", -1)}, Outputs: []tensor.Spec{vector("y", -1)}},
	"stream":  {Inputs: []tensor.Spec{vector("a", -1)}, Outputs: []tensor.Spec{vector("y", -1)}, Decoupled: true},
	"four":    {Inputs: []tensor.Spec{vector("a", 4)}, Outputs: []tensor.Spec{vector("y", 4)}},
	"batched": {Inputs: []tensor.Spec{vector("a", -1, 3)}, Outputs: []tensor.Spec{vector("y", -1, 3)}, MaxBatch: 4},
	"text":    {Inputs: []tensor.Spec{vector("a", -1)}, Outputs: []tensor.Spec{{Name: "y", DataType: tensor.Bytes, AnyShape: true}}},
}

// compile takes steps such as "join p q > r". The input is "in", and the outputs are "out" and "extra".
func compile(t *testing.T, steps ...string) (*Graph, error) {
	t.Helper()
	config, models := new(tritonpb.ModelConfig), []Model{}
	text := `name: "e" input {name: "in" data_type: TYPE_FP32 dims: -1} output {name: "out" data_type: TYPE_FP32 dims: -1}`
	if strings.Contains(strings.Join(steps, " "), "extra") {
		text += `output {name: "extra" data_type: TYPE_FP32 dims: -1}`
	}
	text += "ensemble_scheduling {"
	for _, step := range steps {
		words := strings.Fields(step)
		text += fmt.Sprintf("step {model_name: %q output_map {key: 'y' value: %q}", words[0], words[len(words)-1])
		for i, input := range words[1 : len(words)-2] {
			text += fmt.Sprintf("input_map {key: '%c' value: %q}", 'a'+i, input)
		}
		text, models = text+"}", append(models, testModels[words[0]])
	}
	require.NoError(t, prototext.Unmarshal([]byte(text+"}"), config))
	return Compile(config, models)
}

func TestAMistakeIsNamed(t *testing.T) {
	for want, steps := range map[string][]string{
		`cycle, in which each needs the next: [step 2 (model "map") step 3 (model "join")]`: {"map p > out", "map q > p", "join in p > q"},
		`step 1 (model "map"): input "a": tensor "typo" is no input`:                        {"map typo > out"},
		`output "out": tensor "out" is no input`:                                            {"map in > p"},
		`step 2 (model "map"): tensor "out" is already`:                                     {"map in > out", "map in > out"},
		`its input_map lacks the input "b"`:                                                 {"join in > out"},
		`the model has no input "b"`:                                                        {"map in in > out"},
		`step 2 (model "four"): input "a": it is FP32 [4], but tensor "p" is FP32 [3]`:      {"map in > p", "four p > out"},
		`output "out": it is FP32 [-1], but tensor "out" is BYTES`:                          {"text in > out"},
		`step 3 (model "join") joins the responses of the decoupled step 1`:                 {"stream in > p", "stream in > q", "join p q > out"},
	} {
		_, err := compile(t, steps...)
		assert.ErrorContains(t, err, want)
	}
}

func TestOnlyTheNeededStepsRunAndNoneWaitsForAStranger(t *testing.T) {
	g, err := compile(t, "join p q > out", "map in > p", "map in > q", "batched p > extra", "map in > unused")
	require.NoError(t, err)
	assert.False(t, g.Decoupled())
	strands := func(wanted ...string) (numbers [][]int) {
		for _, strand := range g.plan(func(name string) bool { return slices.Contains(wanted, name) }).scopes[nil].strands {
			numbers = append(numbers, nil)
			for _, s := range strand {
				numbers[len(numbers)-1] = append(numbers[len(numbers)-1], s.number)
			}
		}
		return numbers
	}
	assert.Equal(t, [][]int{{2, 4}}, strands("extra"))
	assert.Equal(t, [][]int{{2, 1}, {3}}, strands("out"))
	assert.Equal(t, [][]int{{2, 1}, {3}, {4}}, strands("out", "extra"))
}

func TestAStreamMayMeetATensorThatIsMadeOnce(t *testing.T) {
	g, err := compile(t, "stream in > p", "stream p > q", "map in > once", "join q once > out")
	require.NoError(t, err)
	assert.True(t, g.Decoupled())
	assert.Equal(t, 2, g.outputs[0].scope().number)
}

func TestAnOutputInheritsItsStepsLabelsUnlessItHasItsOwn(t *testing.T) {
	config := new(tritonpb.ModelConfig)
	require.NoError(t, prototext.Unmarshal([]byte(`name: "e"
		input {name: "in" data_type: TYPE_FP32 dims: 3}
		output [{name: "in" data_type: TYPE_FP32 dims: 3}, {name: "heir" data_type: TYPE_FP32 dims: 3},
			{name: "own" data_type: TYPE_FP32 dims: 3 label_filename: "own.txt"}, {name: "later" data_type: TYPE_FP32 dims: 3}]
		ensemble_scheduling {
			step {model_name: "named" input_map {key: "a" value: "in"} output_map {key: "y" value: "heir"}}
			step {model_name: "named" input_map {key: "a" value: "in"} output_map {key: "y" value: "own"}}
			step {model_name: "map" input_map {key: "a" value: "heir"} output_map {key: "y" value: "later"}}
		}`), config))
	named := testModels["map"]
	named.Labels = map[string][]string{"y": {"ant", "bee"}}
	g, err := Compile(config, []Model{named, named, testModels["map"]})
	require.NoError(t, err)
	assert.Equal(t, map[string][]string{"heir": {"ant", "bee"}}, g.Labels())
}
