// This stub serves "gopher", the Go twin of the vector models in ../model.py.
package main

import (
	"context"
	"log"
	"os"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tensorduct/tensorduct/stub"
	"github.com/tensorduct/tensorduct/tensor"
)

func main() {
	vector := func(name string) tensor.Spec {
		return tensor.Spec{Name: name, DataType: tensor.Uint8, Shape: tensor.Shape{-1}}
	}
	model := stub.Model{
		Name:    "gopher",
		Inputs:  []tensor.Spec{vector("x")},
		Outputs: []tensor.Spec{vector("next"), vector("same"), {Name: "pid", DataType: tensor.Int64, Shape: tensor.Shape{1}}},
	}
	log.Fatal(stub.Serve(context.Background(), model, serve, stub.WithBudget(4<<30)))
}

func serve(call stub.Call) error {
	params := call.Params()
	if gate, ok := params["gate"].(string); ok {
		if err := waitAt(call.Context(), gate); err != nil {
			return err
		}
	}
	if text, ok := params["exhausted"].(string); ok {
		return status.Error(codes.ResourceExhausted, text)
	}
	if size, ok := params["blank"].(int64); ok {
		_, err := stub.Alloc[byte](call, "next", size) // untouched, so it costs no memory
		return err
	}
	input := stub.Input[byte]
	if params["write"] != nil {
		input = stub.MutableInput[byte]
	}
	x, err := input(call, "x")
	if err != nil {
		return err
	}
	if params["write"] != nil {
		clear(x)
	}
	next, err := stub.Alloc[byte](call, "next", int64(len(x)))
	if err != nil {
		return err
	}
	for i, value := range x {
		next[i] = value + 1
	}
	if err := call.SetOutput("same", tensor.FromSlice("", x, int64(len(x)))); err != nil {
		return err
	}
	return call.SetOutput("pid", tensor.FromSlice("", []int64{int64(os.Getpid())}, 1))
}

// waitAt holds a call until a file exists, and leaves word of its progress beside it.
func waitAt(ctx context.Context, gate string) error {
	if err := os.WriteFile(gate+".reached", nil, 0o600); err != nil {
		return err
	}
	for {
		if ctx.Err() != nil {
			return os.WriteFile(gate+".cancelled", nil, 0o600)
		}
		if _, err := os.Stat(gate); err == nil {
			return nil
		}
		time.Sleep(2 * time.Millisecond)
	}
}
