// Command keeper serves a model that keeps each input in place, and answers with the previous one.
package main

import (
	"context"
	"log"

	"github.com/tensorduct/tensorduct/stub"
	"github.com/tensorduct/tensorduct/tensor"
)

func main() {
	model := stub.Model{
		Name:    "keeper",
		Inputs:  []tensor.Spec{{Name: "x", DataType: tensor.Uint8, Shape: tensor.Shape{-1}}},
		Outputs: []tensor.Spec{{Name: "y", DataType: tensor.Uint8, Shape: tensor.Shape{-1}}},
	}
	previous := make(chan *stub.Kept, 1)
	log.Fatal(stub.Serve(context.Background(), model, func(call stub.Call) error {
		kept, err := call.Keep("x")
		if err != nil {
			return err
		}
		answer := kept
		select {
		case answer = <-previous:
			defer answer.Release()
		default:
		}
		previous <- kept
		return call.Share("y", answer)
	}))
}
