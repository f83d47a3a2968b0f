// Command gomodel is the generic Go model of the random graphs. It runs the
// programs that ../machine.py describes. Its arguments are the model's name,
// and "unary" or "stream".
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/stub"
	"github.com/tensorduct/tensorduct/tensor"
)

const maxTensors = 36

// server is what all calls share.
type server struct {
	decoupled bool
	keeper    keeper

	mu      sync.Mutex
	handles map[string]*backend.Model
}

func main() {
	s := &server{decoupled: os.Args[2] == "stream", handles: map[string]*backend.Model{}}
	model := stub.Model{Name: os.Args[1], Decoupled: s.decoupled}
	model.Inputs = []tensor.Spec{{Name: "p0", DataType: tensor.Uint8, Shape: tensor.Shape{-1}}}
	for i := range maxTensors {
		model.Inputs = append(model.Inputs, vectorSpec(inputName(i)))
		model.Outputs = append(model.Outputs, vectorSpec(outputName(i)))
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	if err := stub.Serve(ctx, model, s.handle); err != nil {
		log.Fatal(err)
	}
}

func vectorSpec(name string) tensor.Spec {
	return tensor.Spec{Name: name, DataType: tensor.Uint32, Shape: tensor.Shape{-1}, Optional: true}
}

func inputName(index int) string  { return fmt.Sprint("x", index) }
func outputName(index int) string { return fmt.Sprint("y", index) }

func (s *server) open(ctx context.Context, name string) *backend.Model {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.handles[name] == nil {
		s.handles[name] = must(backend.Open(ctx, name))
	}
	return s.handles[name]
}

// check panics on an error, which fails the one call with its message.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
