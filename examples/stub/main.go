// This stub serves a model called "scale": y is 2x, and sum is the sum of x.
package main

import (
	"context"
	"log"

	"github.com/tensorduct/tensorduct/stub"
	"github.com/tensorduct/tensorduct/tensor"
)

func main() {
	model := stub.Model{
		Name:   "scale",
		Inputs: []tensor.Spec{{Name: "x", DataType: tensor.FP32, Shape: tensor.Shape{-1}}},
		Outputs: []tensor.Spec{
			{Name: "y", DataType: tensor.FP32, Shape: tensor.Shape{-1}},
			{Name: "sum", DataType: tensor.FP32},
		},
	}
	log.Fatal(stub.Serve(context.Background(), model, scale))
}

func scale(call stub.Call) error {
	x, err := stub.Input[float32](call, "x")
	if err != nil {
		return err
	}
	y, err := stub.Alloc[float32](call, "y", int64(len(x)))
	if err != nil {
		return err
	}
	var sum float32
	for i, value := range x {
		y[i] = 2 * value
		sum += value
	}
	return call.SetOutput("sum", tensor.FromSlice("", []float32{sum}))
}
