package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/stub"
	"github.com/tensorduct/tensorduct/tensor"
)

// The "types" model has an optional input for every datatype, and returns it both
// untouched and after arithmetic, so that two wrong swaps cannot cancel.

type datatype struct {
	tensor.DataType
	make func(shape tensor.Shape, steps int) tensor.Tensor // sample values, after that many steps
	step func(input tensor.Tensor) (tensor.Tensor, error)
}

func numeric[T tensor.Element](sample func(i int) T, next func(T) T) datatype {
	return datatype{
		DataType: tensor.DataTypeOf[T](),
		make: func(shape tensor.Shape, steps int) tensor.Tensor {
			count, _ := shape.Elements()
			values := make([]T, count)
			for i := range values {
				if values[i] = sample(i); steps > 0 {
					values[i] = next(values[i])
				}
			}
			return tensor.FromSlice("", values, shape...)
		},
		step: func(input tensor.Tensor) (tensor.Tensor, error) {
			values, err := tensor.View[T](input)
			values = slices.Clone(values)
			for i := range values {
				values[i] = next(values[i])
			}
			return tensor.FromSlice("", values, input.Shape...), err
		},
	}
}

func integer[T interface {
	tensor.Element
	~int8 | ~int16 | ~int32 | ~int64 | ~uint8 | ~uint16 | ~uint32 | ~uint64
}]() datatype {
	return numeric(func(i int) T { return T(0x81020304050607ff + uint64(i)*0x0123456789abcdef) }, func(v T) T { return 3*v + 1 })
}

func fraction(i int) float64 { return 0.21946542841044636 * float64(i%1000-3) }

var datatypes = []datatype{
	numeric(func(i int) bool { return i%3 == 0 }, func(v bool) bool { return !v }),
	integer[uint8](), integer[uint16](), integer[uint32](), integer[uint64](),
	integer[int8](), integer[int16](), integer[int32](), integer[int64](),
	numeric(func(i int) tensor.Float16 { return tensor.NewFloat16(float32(fraction(i))) },
		func(v tensor.Float16) tensor.Float16 { return tensor.NewFloat16(v.Float32() + 1) }),
	numeric(func(i int) tensor.BFloat16 { return tensor.NewBFloat16(float32(fraction(i))) },
		func(v tensor.BFloat16) tensor.BFloat16 { return tensor.NewBFloat16(v.Float32() + 1) }),
	numeric(func(i int) float32 { return float32(fraction(i)) }, func(v float32) float32 { return v + 1 }),
	numeric(fraction, func(v float64) float64 { return v + 1 }),
	{
		DataType: tensor.Bytes,
		make: func(shape tensor.Shape, steps int) tensor.Tensor {
			count, _ := shape.Elements()
			words := make([]string, count)
			for i := range words {
				words[i] = []string{"test", "", "longer than its shape\x00\x00"}[i%3] + "!"[:steps]
			}
			t, _ := tensor.FromStrings("", words, shape...)
			return t
		},
		step: func(input tensor.Tensor) (tensor.Tensor, error) {
			words, err := tensor.Strings[string](input)
			if err != nil {
				return input, err
			}
			for i := range words {
				words[i] += "!"
			}
			return tensor.FromStrings("", words, input.Shape...)
		},
	},
}

var typesParams = map[string]any{"bool": true, "int": int64(-441), "uint": uint64(math.MaxUint64 - 1), "float": 0.9776509135766875, "text": "é"}

func typesModel() stub.Model {
	model := stub.Model{Name: "types"}
	for _, d := range datatypes {
		spec := func(suffix string) tensor.Spec {
			return tensor.Spec{Name: d.String() + suffix, DataType: d.DataType, AnyShape: true, Optional: true}
		}
		model.Inputs = append(model.Inputs, spec(""))
		model.Outputs = append(model.Outputs, spec(".same"), spec(".next"))
	}
	return model
}

func serveTypes(call stub.Call) error {
	for _, input := range call.Inputs() {
		d := datatypes[slices.IndexFunc(datatypes, func(d datatype) bool { return d.DataType == input.DataType })]
		next, err := d.step(input)
		if err := errors.Join(err, call.SetOutput(input.Name+".next", next), call.SetOutput(input.Name+".same", input)); err != nil {
			return err
		}
	}
	if !maps.Equal(call.Params(), typesParams) {
		return fmt.Errorf("the request parameters are %v", call.Params())
	}
	return setParams(call.SetParam)
}

func setParams(set func(string, any) error) (err error) {
	for key, value := range typesParams {
		err = errors.Join(err, set(key, value))
	}
	return err
}

// callTypes sends every datatype in the ring and by reference, in each byte order,
// moved and kept.
func callTypes(ctx context.Context) error {
	model, err := backend.Open(ctx, "types")
	if err != nil {
		return err
	}
	defer model.Close()
	calls := 0
	for _, d := range datatypes {
		for _, shape := range []tensor.Shape{{}, {0}, {2, 0}, {1, 2}, {7, 11, 13}} {
			for _, order := range []tensor.ByteOrder{tensor.LittleEndian, tensor.BigEndian} {
				for _, keep := range []bool{false, true} {
					if err := callType(ctx, model, d, shape, order, keep); err != nil {
						return fmt.Errorf("%s %s, %s, kept %t: %w", d, shape, order, keep, err)
					}
					calls++
				}
			}
		}
	}
	fmt.Println(calls, "calls were right")
	return nil
}

func callType(ctx context.Context, model *backend.Model, d datatype, shape tensor.Shape, order tensor.ByteOrder, keep bool) (err error) {
	input := d.make(shape, 0).ConvertOrder(order)
	input.Name = d.String()
	request := model.NewRequest()
	defer request.Release()
	if err := errors.Join(request.Copy(ctx, input), setParams(request.SetParam)); err != nil {
		return err
	}
	if keep {
		kept, keepErr := request.Keep(input.Name)
		if keepErr != nil {
			return keepErr
		}
		defer func() {
			err = errors.Join(err, compare(kept.Tensor(), input))
			kept.Release()
		}()
	}
	response, err := request.Call(ctx)
	if err != nil {
		return err
	}
	defer response.Release()
	if !maps.Equal(response.Params(), typesParams) || len(response.Outputs()) != 2 {
		return fmt.Errorf("the response has %d outputs and the parameters %v", len(response.Outputs()), response.Params())
	}
	return errors.Join(compare(response.Outputs()[0], d.make(shape, 1)), compare(response.Outputs()[1], d.make(shape, 0)))
}

func compare(got, want tensor.Tensor) error {
	if got.DataType != want.DataType || got.Order != want.Order || !slices.Equal(got.Shape, want.Shape) || !slices.Equal(got.Data, want.Data) {
		return fmt.Errorf("%q is %s %s %s %.16x, not %s %s %s %.16x", got.Name,
			got.Order, got.DataType, got.Shape, got.Data, want.Order, want.DataType, want.Shape, want.Data)
	}
	return nil
}
