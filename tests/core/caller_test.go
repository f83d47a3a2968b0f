package core

import (
	"context"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/stub"
	"github.com/tensorduct/tensorduct/tensor"
)

func labScenarios() []string {
	scenarios := []string{"sizes", "bad-input", "giving-up", "crowd", "ownership", "budget", "leaves-nothing"}
	switch os.Getenv("TENSORDUCT_TEST_C") {
	case "s390x": // qemu also garbles the address of a big-endian SIGBUS
		return scenarios
	case "arm64": // qemu cannot start a thread in the child of a process that has several
		return append(scenarios, "region")
	}
	return append(scenarios, "region", "forking")
}

func (w *world) passes(scenario string) {
	requirePasses(w.T, w.startC("caller", scenario))
}

func TestCCallsGo(t *testing.T) {
	w := newWorld(t)
	w.startGo("lab-stub")
	w.open("lab")
	for _, scenario := range labScenarios() {
		w.passes(scenario)
	}
}

func TestCCallsC(t *testing.T) {
	w := newWorld(t)
	w.startC("stub", "lab")
	w.startC("stub", "count")
	w.open("lab")
	for _, scenario := range labScenarios() {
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
