// This backend calls the "scale" model of the example stub, for its output y alone.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/tensorduct/tensorduct/backend"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	model, err := backend.Open(ctx, "scale") // waits for the daemon and the stub
	if err != nil {
		return err
	}
	defer model.Close()

	request := model.NewRequest()
	defer request.Release()
	x, err := backend.Alloc[float32](ctx, request, "x", 1000) // in shared memory
	if err != nil {
		return err
	}
	for i := range x {
		x[i] = float32(i)
	}
	request.Want("y")

	response, err := request.Call(ctx)
	if err != nil {
		return err
	}
	defer response.Release()
	y, err := backend.Output[float32](response, "y") // where the stub wrote it
	if err != nil {
		return err
	}
	fmt.Println(y[:4], "...", y[len(y)-1])
	return nil
}
