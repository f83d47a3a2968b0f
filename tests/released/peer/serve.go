package main

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/stub"
	"github.com/tensorduct/tensorduct/tensor"
)

func serve(ctx context.Context, names []string) {
	vector := func(name string) tensor.Spec {
		return tensor.Spec{Name: name, DataType: tensor.FP32, Shape: tensor.Shape{-1}}
	}
	text := func(name string) tensor.Spec {
		return tensor.Spec{Name: name, DataType: tensor.Bytes, Shape: tensor.Shape{-1}, Optional: true}
	}
	var stubs sync.WaitGroup
	for _, name := range names {
		model := stub.Model{Name: name, Inputs: []tensor.Spec{vector("x")}, Outputs: []tensor.Spec{vector("double")}}
		var handler stub.Handler
		switch filepath.Ext(name) {
		case ".lab":
			model.Inputs = append(model.Inputs, text("text"))
			model.Outputs = append(model.Outputs, vector("same"), text("reversed"))
			handler = lab
		case ".count":
			model.Decoupled = true
			handler = count
		case ".relay":
			model.Outputs = append(model.Outputs, vector("same"))
			handler = relay
		}
		stubs.Go(func() { check(stub.Serve(ctx, model, handler)) })
	}
	stubs.Wait()
}

func mark(call stub.Call, event string) {
	check(os.WriteFile(filepath.Join(call.Params()["block"].(string), event), nil, 0o600))
}

func requestedFailure(call stub.Call) error {
	if message, ok := call.Params()["fail"].(string); ok {
		return status.Error(codes.NotFound, message)
	}
	return nil
}

func lab(call stub.Call) error {
	if err := requestedFailure(call); err != nil {
		return err
	}
	if call.Params()["block"] != nil {
		mark(call, "started")
		<-call.Context().Done()
		mark(call, "cancelled")
		return call.Context().Err()
	}
	for key, value := range call.Params() {
		check(call.SetParam(key, value))
	}
	check(call.SetParam("id", call.ID()))
	if call.Wants("double") {
		x := must(stub.Input[float32](call, "x"))
		double, err := stub.Alloc[float32](call, "double", int64(len(x)))
		if err != nil {
			return err
		}
		for i := range x {
			double[i] = 2 * x[i]
		}
	}
	if text, err := call.Input("text"); err == nil {
		elements := must(tensor.Strings[string](text))
		slices.Reverse(elements)
		check(call.SetOutput("reversed", must(tensor.FromStrings("", elements, text.Shape...))))
	}
	return call.SetOutput("same", must(call.Input("x")))
}

func count(call stub.Call) error {
	x := must(stub.Input[float32](call, "x"))
	for number := range call.Params()["n"].(int64) {
		y, err := stub.Alloc[float32](call, "double", int64(len(x)))
		if err == nil {
			for i := range x {
				y[i] = x[i] + float32(number)
			}
			err = call.Send()
		}
		if err != nil {
			mark(call, "cancelled")
			return err
		}
	}
	return requestedFailure(call)
}

// relay closes its handle on each call, so the tensors that it passes back outlive their link.
func relay(call stub.Call) error {
	ctx := call.Context()
	model := must(backend.Open(ctx, call.Params()["to"].(string)))
	defer model.Close()
	request := model.NewRequest()
	defer request.Release()
	x := must(call.Take("x"))
	check(request.Share(ctx, "x", x))
	x.Release()
	request.Want("same", "double")
	response := must(request.Call(ctx))
	defer response.Release()
	for _, name := range []string{"same", "double"} {
		output := must(response.Keep(name))
		check(call.Share(name, output))
		output.Release()
	}
	return nil
}
