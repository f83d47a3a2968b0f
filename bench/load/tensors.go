package load

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/tensorduct/tensorduct/tensor"
)

const maxGeneratedElements = 1 << 30

// Generate makes an input: seeded floats from 0 to 1, a short text, or else zeros,
// which suit indices and masks.
func Generate(spec tensor.Spec, shape tensor.Shape) (tensor.Tensor, error) {
	count, err := shape.Elements()
	if err == nil && count > maxGeneratedElements {
		err = fmt.Errorf("shape %s has more elements than the limit of %d", shape, maxGeneratedElements)
	}
	if err != nil {
		return tensor.Tensor{}, fmt.Errorf("input %q: %w", spec.Name, err)
	} else if err := spec.Check(spec.DataType, shape); err != nil {
		return tensor.Tensor{}, err
	}
	switch spec.DataType {
	case tensor.Bytes:
		return tensor.FromStrings(spec.Name, slices.Repeat([]string{"tensorduct"}, int(count)), shape...)
	case tensor.FP16:
		return tensor.FromSlice(spec.Name, floats(count, tensor.NewFloat16), shape...), nil
	case tensor.BF16:
		return tensor.FromSlice(spec.Name, floats(count, tensor.NewBFloat16), shape...), nil
	case tensor.FP32:
		return tensor.FromSlice(spec.Name, floats(count, func(v float32) float32 { return v }), shape...), nil
	case tensor.FP64:
		return tensor.FromSlice(spec.Name, floats(count, func(v float32) float64 { return float64(v) }), shape...), nil
	}
	data := make([]byte, count*int64(spec.DataType.Size()))
	return tensor.Tensor{Name: spec.Name, DataType: spec.DataType, Order: tensor.NativeOrder, Shape: shape, Data: data}, nil
}

func floats[T any](count int64, convert func(float32) T) []T {
	values, random := make([]T, count), rand.New(rand.NewPCG(1, 1))
	for i := range values {
		values[i] = convert(random.Float32())
	}
	return values
}

// Compare says how each of our outputs differs from another server's, by name.
func Compare(ours, theirs []tensor.Tensor) map[string]string {
	verdicts := map[string]string{}
	for _, t := range theirs {
		verdicts[t.Name] = "only the other server returns it"
	}
	for _, t := range ours {
		i := slices.IndexFunc(theirs, func(other tensor.Tensor) bool { return other.Name == t.Name })
		if verdicts[t.Name] = "the other server does not return it as raw contents"; i >= 0 {
			verdicts[t.Name] = differ(t, theirs[i])
		}
	}
	return verdicts
}

func differ(a, b tensor.Tensor) string {
	switch {
	case a.DataType != b.DataType || !slices.Equal(a.Shape, b.Shape):
		return fmt.Sprintf("%s %s here, %s %s there", a.DataType, a.Shape, b.DataType, b.Shape)
	case bytes.Equal(a.Data, b.Data):
		return "identical"
	case a.DataType == tensor.FP32:
		return distance(a, b, func(v float32) float64 { return float64(v) })
	case a.DataType == tensor.FP64:
		return distance(a, b, func(v float64) float64 { return v })
	case a.DataType == tensor.FP16:
		return distance(a, b, func(v tensor.Float16) float64 { return float64(v.Float32()) })
	case a.DataType == tensor.BF16:
		return distance(a, b, func(v tensor.BFloat16) float64 { return float64(v.Float32()) })
	}
	return "different"
}

func distance[T tensor.Element](a, b tensor.Tensor, widen func(T) float64) string {
	ours, _ := tensor.View[T](a) // both are valid copies
	theirs, _ := tensor.View[T](b)
	most := 0.0
	for i := range ours {
		if x, y := widen(ours[i]), widen(theirs[i]); x != y && !(math.IsNaN(x) && math.IsNaN(y)) {
			most = max(most, math.Abs(x-y))
		}
	}
	return fmt.Sprintf("different by up to %.3g", most)
}
