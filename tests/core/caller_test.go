package core

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/stub"
	"github.com/tensorduct/tensorduct/tensor"
)

var labScenarios = []string{"sizes", "bad-input", "giving-up", "crowd", "ownership", "region", "budget", "forking", "leaves-nothing"}

func (w *world) passes(scenario string) {
	caller := w.startC("caller", scenario)
	require.Zero(w, caller.Wait(w.T), "%s: %s", scenario, caller.Output())
	assert.Contains(w, caller.Output(), "passed")
}

func TestCCallsGo(t *testing.T) {
	w := newWorld(t)
	w.startGo("lab-stub")
	w.open("lab")
	for _, scenario := range labScenarios {
		w.passes(scenario)
	}
}

func TestCCallsC(t *testing.T) {
	w := newWorld(t)
	w.startC("stub", "lab")
	w.startC("stub", "count")
	w.open("lab")
	for _, scenario := range labScenarios {
		w.passes(scenario)
	}
	w.passes("streams")
}

func TestCReadsAGoStream(t *testing.T) {
	w := newWorld(t)
	vector := func(name string) []tensor.Spec {
		return []tensor.Spec{{Name: name, DataType: tensor.Uint8, Shape: tensor.Shape{-1}}}
	}
	count := func(call stub.Call) error {
		x, err := call.Input("x")
		for i := int64(0); err == nil && i < call.Params()["count"].(int64); i++ {
			err = call.SetOutput("next", tensor.FromSlice("", filled(len(x.Data), byte(i)), x.Shape...))
			if err == nil {
				err = call.Send()
			}
		}
		return err
	}
	ctx, stop := context.WithCancel(w.ctx)
	defer stop()
	served := make(chan error)
	go func() {
		model := stub.Model{Name: "count", Inputs: vector("x"), Outputs: vector("next"), Decoupled: true}
		served <- stub.Serve(ctx, model, count, stub.WithSocket(w.socket))
	}()
	w.passes("streams")
	stop()
	require.NoError(t, <-served)
}
