package backend_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"sync"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/control"
	"github.com/tensorduct/tensorduct/stub"
	"github.com/tensorduct/tensorduct/tensor"
)

func Example() {
	socket, stop := serveSquare()
	defer stop()
	ctx := context.Background()
	model := must(backend.Open(ctx, "square", backend.WithSocket(socket)))
	defer model.Close()

	request := model.NewRequest()
	defer request.Release()
	x := must(backend.Alloc[int32](ctx, request, "x", 3))
	x[0], x[1], x[2] = 1, 2, 3

	response := must(request.Call(ctx))
	defer response.Release()
	fmt.Println(must(backend.Output[int32](response, "y")))
	// Output: [1 4 9]
}

func ExampleModel_Infer() {
	socket, stop := serveSquare()
	defer stop()
	ctx := context.Background()
	model := must(backend.Open(ctx, "square", backend.WithSocket(socket)))
	defer model.Close()

	outputs := must(model.Infer(ctx, []tensor.Tensor{tensor.FromSlice("x", []int32{4, 5}, 2)}, "y"))
	fmt.Println(must(tensor.View[int32](outputs[0])))

	_, err := model.Infer(ctx, []tensor.Tensor{tensor.FromSlice("x", []float32{4, 5}, 2)})
	fmt.Println(err)
	// Output:
	// [16 25]
	// tensor "x": datatype is FP32, but the model declares INT32
}

func ExampleRequest_Submit() {
	socket, stop := serveSquare()
	defer stop()
	ctx := context.Background()
	model := must(backend.Open(ctx, "square", backend.WithSocket(socket)))
	defer model.Close()

	var calls []backend.Call
	for i := range int32(3) {
		request := model.NewRequest()
		must(backend.Alloc[int32](ctx, request, "x", 1))[0] = 10 + i
		calls = append(calls, must(request.Submit(ctx)))
	}
	for _, call := range calls {
		response := must(call.Wait())
		fmt.Println(must(backend.Output[int32](response, "y")))
		response.Release()
	}
	// Output:
	// [100]
	// [121]
	// [144]
}

// serveSquare runs a daemon and a model, each of which is usually a process of its own.
func serveSquare() (socket string, stop func()) {
	dir := must(os.MkdirTemp("", "example"))
	daemon := must(control.Listen(filepath.Join(dir, "socket")))
	ctx, cancel := context.WithCancel(context.Background())
	vector := func(name string) []tensor.Spec {
		return []tensor.Spec{{Name: name, DataType: tensor.Int32, Shape: tensor.Shape{-1}}}
	}
	var servers sync.WaitGroup
	servers.Go(func() { must(0, daemon.Serve(ctx)) })
	servers.Go(func() {
		must(0, stub.Serve(ctx, stub.Model{Name: "square", Inputs: vector("x"), Outputs: vector("y")}, func(call stub.Call) error {
			x := must(stub.MutableInput[int32](call, "x"))
			for i := range x {
				x[i] *= x[i]
			}
			return call.SetOutput("y", call.Inputs()[0])
		}, stub.WithSocket(daemon.Socket())))
	})
	return daemon.Socket(), func() {
		cancel()
		servers.Wait()
		must(0, os.RemoveAll(dir))
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}
