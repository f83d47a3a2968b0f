//go:build !race

// The race detector allocates, and makes sync.Pool drop what it holds.

package e2e

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/stub"
)

// Both ends are in this process, so the count covers both.
func TestASteadyCallDoesNotAllocate(t *testing.T) {
	w := newWorld(t)
	w.serve(bytesModel("m", "next", "same"), func(call stub.Call) error {
		return errors.Join(addOne(call), call.SetOutput("same", call.Inputs()[0]))
	})
	model := w.open("m")
	for _, ctx := range []context.Context{context.Background(), w.ctx} {
		for _, size := range []int64{small, 5000} {
			assert.Zero(t, testing.AllocsPerRun(2000, func() {
				request := model.NewRequest()
				_, allocErr := backend.Alloc[byte](ctx, request, "x", size)
				request.Want("next", "same")
				paramErr := request.SetParam("size", size)
				response, callErr := request.Call(ctx)
				_, outputErr := backend.Output[byte](response, "next")
				response.Release()
				if err := errors.Join(allocErr, paramErr, callErr, outputErr); err != nil {
					t.Fatal(err)
				}
			}), "%d bytes", size)
		}
	}
}
