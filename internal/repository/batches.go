package repository

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tensorduct/tensorduct/internal/tritonpb"
)

// checkBatchTensors validates a config's batch_input and batch_output.
func checkBatchTensors(c *tritonpb.ModelConfig) (err error) {
	if c.GetPlatform() == Ensemble {
		return nil
	}
	for _, input := range c.GetBatchInput() {
		problem := checkSource(c, input.GetSourceInput())
		if kind := input.GetDataType(); kind != tritonpb.DataType_TYPE_INT32 && kind != tritonpb.DataType_TYPE_FP32 {
			problem = fmt.Errorf("it has %s, not TYPE_INT32 or TYPE_FP32", kind)
		} else if len(input.GetTargetName()) == 0 {
			problem = errors.New("it has no target_name")
		}
		if problem != nil {
			err = errors.Join(err, fmt.Errorf("batch_input %q: %w", input.GetTargetName(), problem))
		}
	}
	for _, output := range c.GetBatchOutput() {
		problem := checkSource(c, output.GetSourceInput())
		for _, target := range output.GetTargetName() {
			if !declares(c.GetOutput(), target) {
				problem = fmt.Errorf("%q is not an output", target)
			}
		}
		if problem != nil {
			err = errors.Join(err, fmt.Errorf("batch_output %q: %w", output.GetTargetName(), problem))
		}
	}
	return err
}

func checkSource(c *tritonpb.ModelConfig, sources []string) error {
	if len(sources) != 1 || !declares(c.GetInput(), sources[0]) {
		return fmt.Errorf("source_input is %q; it must be one of the inputs", sources)
	}
	return nil
}

func declares[T tensorConfig](tensors []T, name string) bool {
	return slices.ContainsFunc(tensors, func(t T) bool { return t.GetName() == name })
}
