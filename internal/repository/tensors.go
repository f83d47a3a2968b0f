package repository

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tensorduct/tensorduct/internal/schema"
	"github.com/tensorduct/tensorduct/internal/tritonpb"
	"github.com/tensorduct/tensorduct/tensor"
)

type tensorConfig interface {
	GetName() string
	GetDataType() tritonpb.DataType
	GetDims() []int64
	GetReshape() *tritonpb.ModelTensorReshape
}

// CheckTensors validates the part of a Python model's config that its
// auto_complete_config may still fill in.
func CheckTensors(c *tritonpb.ModelConfig) error {
	_, err := Schema(c)
	if len(c.GetInput())+len(c.GetOutput()) == 0 {
		err = errors.New("it declares no input or output, in config.pbtxt or through auto_complete_config")
	} else if c.GetMaxBatchSize() < 0 {
		err = errors.Join(err, fmt.Errorf("max_batch_size %d is negative", c.GetMaxBatchSize()))
	}
	return errors.Join(err, checkScheduling(c), checkBatchTensors(c))
}

// Schema returns the tensors that a config declares, as callers see them.
func Schema(c *tritonpb.ModelConfig) (*schema.Model, error) {
	inputs, inputErr := specs("input", c.GetInput(), c.GetMaxBatchSize())
	outputs, outputErr := specs("output", c.GetOutput(), c.GetMaxBatchSize())
	if err := errors.Join(inputErr, outputErr); err != nil {
		return nil, err
	}
	for i, input := range c.GetInput() {
		inputs[i].Optional = input.GetOptional()
	}
	return schema.New(c.GetName(), inputs, outputs, c.GetModelTransactionPolicy().GetDecoupled())
}

func specs[T tensorConfig](noun string, tensors []T, maxBatch int32) (specs []tensor.Spec, err error) {
	for _, t := range tensors {
		shape := t.GetDims()
		if maxBatch > 0 {
			shape = append([]int64{-1}, shape...)
		}
		specs = append(specs, tensor.Spec{Name: t.GetName(), DataType: tensor.DataType(t.GetDataType()), Shape: shape, Optional: true})
		if problem := checkDims(t.GetDims(), t.GetReshape(), maxBatch); problem != nil {
			err = errors.Join(err, fmt.Errorf("%s %q: %w", noun, t.GetName(), problem))
		}
	}
	return specs, err
}

func checkDims(dims tensor.Shape, reshape *tritonpb.ModelTensorReshape, maxBatch int32) error {
	shape, bad := tensor.Shape(reshape.GetShape()), func(dim int64) bool { return dim < 1 && dim != -1 }
	switch {
	case len(dims) == 0 || slices.ContainsFunc(dims, bad):
		return fmt.Errorf("dims is %s; it needs one entry or more, each -1 or at least 1", dims)
	case reshape == nil:
		return nil
	case len(shape) == 0 && maxBatch == 0:
		return errors.New("an empty reshape needs max_batch_size above 0")
	case slices.ContainsFunc(shape, bad) || !slices.Equal(runs(dims), runs(shape)):
		return fmt.Errorf("reshape %s does not have the elements of dims %s", shape, dims)
	}
	return nil
}

// runs returns the element counts between the dimensions of any size.
func runs(shape []int64) []int64 {
	counts := []int64{1}
	for _, dim := range shape {
		if dim == -1 {
			counts = append(counts, 1)
		} else {
			counts[len(counts)-1] *= dim
		}
	}
	return counts
}
