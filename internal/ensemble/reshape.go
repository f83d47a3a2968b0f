package ensemble

import (
	"slices"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/internal/lease"
	"github.com/tensorduct/tensorduct/internal/tritonpb"
	"github.com/tensorduct/tensorduct/tensor"
)

// reshape leads from one declared shape to another, between an ensemble's callers and its
// steps. Both have the batch dimension, if there is one, and as many entries of -1.
type reshape struct{ from, to tensor.Shape }

// stepsView returns one of the ensemble's own tensors as its steps see it.
func stepsView(spec tensor.Spec, setting *tritonpb.ModelTensorReshape, batched bool) tensor.Spec {
	if setting == nil {
		return spec
	}
	spec.Shape = setting.GetShape()
	if batched {
		spec.Shape = append(tensor.Shape{-1}, spec.Shape...)
	}
	return spec
}

// newReshape returns nil if there is nothing to change.
func newReshape(from, to tensor.Shape) *reshape {
	if slices.Equal(from, to) {
		return nil
	}
	return &reshape{from, to}
}

// apply returns another hold on a tensor. Dimensions of any size carry over in order. A
// step's output that departs from its config may not fit, and then keeps its shape.
func (r *reshape) apply(k *backend.Kept) *backend.Kept {
	_, shape := (*lease.Kept)(k).Describe()
	result := slices.Clone(r.to)
	for i, declared := range r.from {
		if declared == -1 && i < len(shape) {
			result[slices.Index(result, -1)] = shape[i]
		}
	}
	had, _ := shape.Elements() // it was checked when it arrived
	if has, err := result.Elements(); err != nil || has != had {
		result = shape
	}
	return reshaped(k, result)
}

// rebatched returns another hold on a tensor, with a leading dimension of 1 added or
// dropped if that gives the tensor a rank.
func rebatched(k *backend.Kept, rank int) *backend.Kept {
	_, shape := (*lease.Kept)(k).Describe()
	if len(shape) == rank-1 {
		shape = append(tensor.Shape{1}, shape...)
	} else if len(shape) == rank+1 && shape[0] == 1 {
		shape = shape[1:]
	}
	return reshaped(k, shape)
}

func reshaped(k *backend.Kept, shape tensor.Shape) *backend.Kept {
	return (*backend.Kept)((*lease.Kept)(k).Reshaped(shape))
}
