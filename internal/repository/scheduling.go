package repository

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/tensorduct/tensorduct/internal/counters"
	"github.com/tensorduct/tensorduct/internal/tritonpb"
	"github.com/tensorduct/tensorduct/tensor"
)

// checkScheduling validates a config's dynamic_batching or sequence_batching.
func checkScheduling(c *tritonpb.ModelConfig) (err error) {
	preferred := slices.Concat(c.GetDynamicBatching().GetPreferredBatchSize(), c.GetSequenceBatching().GetOldest().GetPreferredBatchSize())
	for _, size := range preferred {
		if size < 1 || size > c.GetMaxBatchSize() {
			err = errors.Join(err, fmt.Errorf("preferred_batch_size %d is not from 1 to max_batch_size, %d", size, c.GetMaxBatchSize()))
		}
	}
	if c.GetSequenceBatching() != nil {
		return errors.Join(err, checkSequences(c))
	}
	return errors.Join(err, checkPriorities(c.GetDynamicBatching()))
}

func checkPriorities(b *tritonpb.ModelDynamicBatching) (err error) {
	levels := b.GetPriorityLevels()
	if level := b.GetDefaultPriorityLevel(); levels > 0 && (level < 1 || level > levels) {
		err = fmt.Errorf("default_priority_level %d is not from 1 to priority_levels, %d", level, levels)
	}
	for _, level := range slices.Sorted(maps.Keys(b.GetPriorityQueuePolicy())) {
		if levels > 0 && (level < 1 || level > levels) {
			err = errors.Join(err, fmt.Errorf("priority_queue_policy has the level %d, which is not from 1 to priority_levels, %d", level, levels))
		}
	}
	return err
}

func checkSequences(c *tritonpb.ModelConfig) (err error) {
	b := c.GetSequenceBatching()
	if c.GetResponseCache().GetEnable() {
		err = errors.New("a model with sequence_batching cannot have a response_cache")
	}
	if seats := max(c.GetMaxBatchSize(), b.GetOldest().GetMaxCandidateSequences()); seats > counters.MaxSeats {
		err = errors.Join(err, fmt.Errorf("an instance would have %d live sequences, the limit is %d", seats, counters.MaxSeats))
	}
	if used := b.GetDirect().GetMinimumSlotUtilization(); used < 0 || used > 1 {
		err = errors.Join(err, fmt.Errorf("minimum_slot_utilization %v is not from 0 to 1", used))
	}
	inputs, kinds := map[string]bool{}, map[tritonpb.ModelSequenceBatching_Control_Kind]bool{}
	for _, input := range c.GetInput() {
		inputs[input.GetName()] = true
	}
	for _, input := range b.GetControlInput() {
		if problem := checkControlInput(input, kinds); problem != nil {
			err = errors.Join(err, fmt.Errorf("control_input %q: %w", input.GetName(), problem))
		}
	}
	added := map[string]bool{}
	for _, name := range addedInputs(b) {
		if name == "" || added[name] {
			err = errors.Join(err, fmt.Errorf("a control_input or a state has the input name %q, which is empty or used twice", name))
		}
		added[name] = true
	}
	for _, state := range b.GetState() {
		if inputs[state.GetInputName()] {
			err = errors.Join(err, fmt.Errorf("state %q is also listed as an input", state.GetInputName()))
		}
		if problem := checkState(state); problem != nil {
			err = errors.Join(err, fmt.Errorf("state %q: %w", state.GetInputName(), problem))
		}
	}
	return err
}

func addedInputs(b *tritonpb.ModelSequenceBatching) (names []string) {
	for _, input := range b.GetControlInput() {
		names = append(names, input.GetName())
	}
	for _, state := range b.GetState() {
		names = append(names, state.GetInputName())
	}
	return names
}

var idTypes = []tensor.DataType{tensor.Uint64, tensor.Int64, tensor.Uint32, tensor.Int32, tensor.Bytes}

// checkControlInput adds the input's kinds to those that have been seen.
func checkControlInput(input *tritonpb.ModelSequenceBatching_ControlInput, seen map[tritonpb.ModelSequenceBatching_Control_Kind]bool) error {
	for _, control := range input.GetControl() {
		kind := control.GetKind()
		if seen[kind] {
			return fmt.Errorf("%s is given twice", kind)
		}
		seen[kind] = true
		counts := []int{len(control.GetInt32FalseTrue()), len(control.GetFp32FalseTrue()), len(control.GetBoolFalseTrue())}
		slices.Sort(counts)
		if kind != tritonpb.ModelSequenceBatching_Control_CONTROL_SEQUENCE_CORRID {
			if !slices.Equal(counts, []int{0, 0, 2}) {
				return fmt.Errorf("%s needs two values in one of int32_false_true, fp32_false_true and bool_false_true", kind)
			}
		} else if counts[2] > 0 || !slices.Contains(idTypes, tensor.DataType(control.GetDataType())) {
			return fmt.Errorf("%s needs a data_type of TYPE_UINT64, TYPE_INT64, TYPE_UINT32, TYPE_INT32 or TYPE_STRING, and no values", kind)
		}
	}
	return nil
}

func checkState(state *tritonpb.ModelSequenceBatching_State) error {
	switch {
	case state.GetOutputName() == "":
		return errors.New("it has no output_name")
	case !tensor.DataType(state.GetDataType()).Valid():
		return errors.New("it has no data_type")
	case len(state.GetInitialState()) > 1:
		return fmt.Errorf("it has %d initial_state entries; the limit is 1", len(state.GetInitialState()))
	}
	if err := checkDims(state.GetDims(), nil, 0); err != nil || len(state.GetInitialState()) == 0 {
		return err
	}
	initial := state.GetInitialState()[0]
	fits := slices.EqualFunc(initial.GetDims(), state.GetDims(), func(dim, declared int64) bool { return dim >= 0 && (declared == -1 || dim == declared) })
	switch {
	case initial.GetDataType() != state.GetDataType():
		return fmt.Errorf("it has %s, but its initial_state has %s", state.GetDataType(), initial.GetDataType())
	case !fits:
		return fmt.Errorf("its initial_state has the dims %s, which are not fixed or do not fit %s", tensor.Shape(initial.GetDims()), tensor.Shape(state.GetDims()))
	case initial.GetStateData() == nil:
		return errors.New("its initial_state has neither zero_data nor a data_file")
	case initial.GetDataFile() != "" && !filepath.IsLocal(initial.GetDataFile()):
		return fmt.Errorf("its data_file %q is outside the folder initial_state", initial.GetDataFile())
	}
	return nil
}
