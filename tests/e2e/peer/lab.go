package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/stub"
	"github.com/tensorduct/tensorduct/tensor"
)

var labModel = stub.Model{
	Name:   "lab",
	Inputs: []tensor.Spec{{Name: "x", DataType: tensor.Uint8, Shape: tensor.Shape{-1}}},
	Outputs: []tensor.Spec{
		{Name: "next", DataType: tensor.Uint8, Shape: tensor.Shape{-1}},
		{Name: "same", DataType: tensor.Uint8, Shape: tensor.Shape{-1}},
		{Name: "pid", DataType: tensor.Int64},
	},
}

// serveLab returns x+1, x and its pid. The parameter "block" holds the call until
// it is cancelled, and "sleep" for that many milliseconds.
func serveLab(call stub.Call) error {
	params := call.Params()
	if params["block"] != nil {
		<-call.Context().Done()
		return context.Cause(call.Context())
	}
	if millis, ok := params["sleep"].(int64); ok {
		time.Sleep(time.Duration(millis) * time.Millisecond)
	}
	x, err := call.Input("x")
	if err != nil {
		return err
	}
	if call.Wants("next") {
		next, err := stub.Alloc[byte](call, "next", x.Shape...)
		if err != nil {
			return err
		}
		for i, value := range x.Data {
			next[i] = value + 1
		}
	}
	if err := call.SetOutput("same", x); err != nil {
		return err
	}
	return call.SetOutput("pid", tensor.FromSlice("", []int64{int64(os.Getpid())}))
}

// callLab makes one call with 1 MiB of sevens, and holds its response for ever.
func callLab(ctx context.Context) error {
	model, err := backend.Open(ctx, "lab")
	if err != nil {
		return err
	}
	request := model.NewRequest()
	x, err := backend.Alloc[byte](ctx, request, "x", 1<<20)
	if err != nil {
		return err
	}
	for i := range x {
		x[i] = 7
	}
	if _, err := request.Call(ctx); err != nil {
		return err
	}
	fmt.Println("holding")
	<-ctx.Done()
	return nil
}
