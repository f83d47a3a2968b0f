package backend

import (
	"context"
	"slices"

	"github.com/tensorduct/tensorduct/tensor"
)

// Infer calls an ordinary model with tensors in ordinary memory, and returns
// copies of the named outputs in that order, or of all if none is named. It costs
// one copy of each tensor, and leaves nothing to release.
func (m *Model) Infer(ctx context.Context, inputs []tensor.Tensor, outputs ...string) ([]tensor.Tensor, error) {
	request := m.NewRequest()
	defer request.Release()
	for _, input := range inputs {
		if err := request.Copy(ctx, input); err != nil {
			return nil, err
		}
	}
	request.Want(outputs...)
	response, err := request.Call(ctx)
	if err != nil {
		return nil, err
	}
	defer response.Release()
	results := make([]tensor.Tensor, len(response.Outputs()))
	for i, output := range response.Outputs() {
		results[i] = output.Clone()
	}
	slices.SortStableFunc(results, func(a, b tensor.Tensor) int {
		return slices.Index(outputs, a.Name) - slices.Index(outputs, b.Name)
	})
	return results, nil
}
