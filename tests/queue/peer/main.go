// Peer is the daemon, or an instance of the model "work" that runs one call at a time.
//
// The model returns its input x plus one as y, with the parameters "pid" and, in a sequence, "total": the
// sum of each call's first element. It appends a call's id to the file that the parameter "log" names, and then
// waits for the file that "gate" names. It fails a call that has "fail".
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/tensorduct/tensorduct/control"
	"github.com/tensorduct/tensorduct/stub"
	"github.com/tensorduct/tensorduct/tensor"
)

var options = map[string][]stub.Option{
	"plain":   nil,
	"ordered": {stub.WithQueue(stub.Queue{PreserveOrdering: true})},
	"rows":    {stub.WithQueue(stub.Queue{MaxBatchRows: 8})},
	"levels": {stub.WithQueue(stub.Queue{PriorityLevels: 3, DefaultPriority: 2, Policies: map[int]stub.QueuePolicy{
		0: {CallerTimeouts: true},
		1: {MaxCalls: 2},
		3: {CallerTimeouts: true, Delay: true},
	}})},
	"sequences":       {stub.WithSequences(2, time.Hour)},
	"one-seat":        {stub.WithSequences(1, time.Hour)},
	"short-sequences": {stub.WithSequences(1, 200*time.Millisecond)},
}

func main() {
	if err := run(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func run(role string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	if role == "daemon" {
		server, err := control.Listen("")
		if err != nil {
			return err
		}
		return server.Serve(ctx)
	}
	vector := func(name string) []tensor.Spec {
		return []tensor.Spec{{Name: name, DataType: tensor.Uint8, Shape: tensor.Shape{-1}}}
	}
	model := stub.Model{Name: "work", Inputs: vector("x"), Outputs: vector("y")}
	return stub.Serve(ctx, model, work, append(options[role], stub.WithConcurrency(1), stub.WithDrainTimeout(time.Minute))...)
}

func work(call stub.Call) error {
	params := call.Params()
	if path, ok := params["log"].(string); ok {
		if err := appendLine(path, call.ID()); err != nil {
			return err
		}
	}
	if path, ok := params["gate"].(string); ok {
		for _, err := os.Stat(path); err != nil; _, err = os.Stat(path) {
			time.Sleep(time.Millisecond)
		}
	}
	if params["fail"] != nil {
		return errors.New("told to fail")
	}
	x, err := stub.MutableInput[byte](call, "x")
	if err != nil {
		return err
	}
	if call.Sequence().ID != nil {
		total, err := stub.State[int](call)
		if err != nil {
			return err
		}
		*total += int(x[0])
		if err := call.SetParam("total", *total); err != nil {
			return err
		}
	}
	for i := range x { // in place, which would show if a call ran twice on one input
		x[i]++
	}
	return errors.Join(call.SetOutput("y", tensor.FromSlice("y", x, int64(len(x)))), call.SetParam("pid", os.Getpid()))
}

func appendLine(path, line string) error {
	file, err := os.OpenFile(path, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(file, line)
	return errors.Join(err, file.Close())
}
