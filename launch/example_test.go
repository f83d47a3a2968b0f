package launch_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/tensorduct/tensorduct/launch"
	"github.com/tensorduct/tensorduct/tensor"
)

func ExampleStart() {
	ctx := context.Background()
	model, err := launch.Start(ctx, "../examples/python/stub.py:scale", launch.WithExecuteTimeout(10*time.Second))
	if err != nil {
		log.Fatal(err)
	}
	defer model.Close()

	outputs, err := model.Infer(ctx, []tensor.Tensor{tensor.FromSlice("x", []float32{1, 2, 3}, 3)}, "y")
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(tensor.View[float32](outputs[0]))
	// Output: [2 4 6] <nil>
}
