package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/internal/testkit"
)

// BenchmarkCall times the caller's side of a call to another process, which passes its input
// through. It is for profiles and allocation counts; "tensorduct bench" has the baselines.
func BenchmarkCall(b *testing.B) {
	socket, peer := testkit.Socket(b), testkit.Build(b, "tests/e2e/peer", "")
	testkit.Start(b, socket, peer, "daemon")
	testkit.Start(b, socket, peer, "lab-stub")
	model, err := backend.Open(b.Context(), "lab", backend.WithSocket(socket))
	require.NoError(b, err)
	defer model.Close()

	for _, size := range []int64{small, large} {
		for _, inFlight := range []int{1, 64} {
			b.Run(fmt.Sprintf("bytes=%d/in-flight=%d", size, inFlight), func(b *testing.B) {
				b.ReportAllocs()
				calls := make([]backend.Call, inFlight)
				for i := range calls {
					calls[i] = submitUnfilled(b, model, size)
				}
				for i := 0; b.Loop(); i = (i + 1) % inFlight {
					finish(b, calls[i])
					calls[i] = submitUnfilled(b, model, size)
				}
				for _, call := range calls {
					finish(b, call)
				}
			})
		}
	}
}

func submitUnfilled(b *testing.B, model *backend.Model, size int64) backend.Call {
	request := model.NewRequest()
	request.Want("same")
	if _, err := backend.Alloc[byte](b.Context(), request, "x", size); err != nil {
		b.Fatal(err)
	}
	call, err := request.Submit(b.Context())
	if err != nil {
		b.Fatal(err)
	}
	return call
}

func finish(b *testing.B, call backend.Call) {
	response, err := call.Wait()
	if err != nil {
		b.Fatal(err)
	}
	response.Release()
}
