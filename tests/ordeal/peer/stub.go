package main

import (
	"context"
	"log"
	"os/signal"
	"syscall"
	"time"

	"github.com/tensorduct/tensorduct/stub"
	"github.com/tensorduct/tensorduct/tensor"
)

func serve(name string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	spec := func(name string) tensor.Spec {
		return tensor.Spec{Name: name, DataType: tensor.Uint64, Shape: tensor.Shape{-1}}
	}
	model := stub.Model{Name: name, Inputs: []tensor.Spec{spec("x")}, Outputs: []tensor.Spec{spec("y"), spec("same")}, Decoupled: name == "stream"}
	limit := stub.WithWaitLimit(duration(*waitSeconds))
	if name == "sequence" {
		return stub.Serve(ctx, model, answerStep, limit, stub.WithSequences(4, 200*time.Millisecond))
	}
	return stub.Serve(ctx, model, answer, limit)
}

func answerStep(call stub.Call) error {
	steps, err := stub.State[int64](call)
	if err != nil {
		return err
	}
	*steps++
	if step := call.Params()["step"]; step != *steps {
		log.Fatalf("step %v of %+v ran as number %d", step, call.Sequence(), *steps)
	}
	return answer(call)
}

func answer(call stub.Call) error {
	x, err := stub.Input[uint64](call, "x")
	if err != nil {
		return err
	}
	params := call.Params()
	input := pattern{x[0], 1, len(x), params["sparse"] != nil}
	pauseIf(params["pause"] == "handler")
	defer input.check("x", x)                             // last, so that a cancel has had time to free it wrongly
	if params["keep"] != nil && *served != "supervised" { // which no release could reach
		kept, err := call.Keep("x")
		if err != nil {
			return err
		}
		hold(func() {
			data, _ := tensor.View[uint64](kept.Tensor())
			input.check("a kept x", data)
			kept.Release()
		})
	}
	count, decoupled := params["count"].(int64)
	for k := range max(int(count), 1) {
		y, err := stub.Alloc[uint64](call, "y", int64(len(x)))
		if err != nil {
			return err
		}
		input.answer(k).fill(y, params["pause"] == "output")
		if err = call.SetOutput("same", call.Inputs()[0]); err == nil && decoupled {
			err = call.Send()
		}
		if err != nil {
			return err
		}
	}
	return nil
}
