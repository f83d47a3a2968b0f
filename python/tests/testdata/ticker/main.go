// This stub streams without end, or with the parameter "ask" says how many responses it has streamed.
package main

import (
	"context"
	"log"
	"sync/atomic"

	"github.com/tensorduct/tensorduct/stub"
	"github.com/tensorduct/tensorduct/tensor"
)

var sent atomic.Int64

func main() {
	model := stub.Model{Name: "ticker", Outputs: []tensor.Spec{{Name: "sent", DataType: tensor.Int64}}, Decoupled: true}
	log.Fatal(stub.Serve(context.Background(), model, tick))
}

func tick(call stub.Call) error {
	for {
		if err := call.SetOutput("sent", tensor.FromSlice("", []int64{sent.Load()})); err != nil {
			return err
		}
		if err := call.Send(); err != nil || call.Params()["ask"] != nil {
			return err
		}
		sent.Add(1)
	}
}
