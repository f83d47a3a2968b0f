package stub_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/control"
	"github.com/tensorduct/tensorduct/stub"
	"github.com/tensorduct/tensorduct/tensor"
)

// A decoupled model, which answers a text with one response for each word.
func Example() {
	model := stub.Model{
		Name:      "split",
		Inputs:    []tensor.Spec{{Name: "text", DataType: tensor.Bytes}},
		Outputs:   []tensor.Spec{{Name: "word", DataType: tensor.Bytes}},
		Decoupled: true,
	}
	split := func(call stub.Call) error {
		text := must(tensor.Strings[string](must(call.Input("text"))))[0]
		for word := range strings.FieldsSeq(text) {
			if err := call.SetOutput("word", must(tensor.FromStrings("", []string{word}))); err != nil {
				return err
			}
			if err := call.Send(); err != nil {
				return err
			}
		}
		return nil
	}

	// The daemon, the stub and the backend are usually three processes.
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	dir := must(os.MkdirTemp("", "example"))
	defer func() { must(0, os.RemoveAll(dir)) }()
	daemon := must(control.Listen(filepath.Join(dir, "socket")))
	go func() { must(0, daemon.Serve(ctx)) }()
	go func() { must(0, stub.Serve(ctx, model, split, stub.WithSocket(daemon.Socket()))) }()

	handle := must(backend.Open(ctx, "split", backend.WithSocket(daemon.Socket())))
	defer handle.Close()
	request := handle.NewRequest()
	must(0, request.Copy(ctx, must(tensor.FromStrings("text", []string{"one by one"}))))
	for response, err := range must(request.Submit(ctx)).Responses() {
		fmt.Println(must(tensor.Strings[string](must(must(response, err).Output("word")))))
	}
	// Output:
	// [one]
	// [by]
	// [one]
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}
