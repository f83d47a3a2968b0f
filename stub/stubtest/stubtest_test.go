package stubtest_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/stub"
	"github.com/tensorduct/tensorduct/stub/stubtest"
	"github.com/tensorduct/tensorduct/tensor"
)

var answer = stub.Model{Name: "answer", Outputs: []tensor.Spec{{Name: "y", DataType: tensor.Int32}}}

func handle(call stub.Call) error { return call.SetOutput("y", tensor.FromSlice("", []int32{42})) }

func TestAHandlerIsServedWhateverTheTemporaryPath(t *testing.T) {
	long := filepath.Join(t.TempDir(), strings.Repeat("long", 40))
	require.NoError(t, os.Mkdir(long, 0o700))
	t.Setenv("TMPDIR", long)

	outputs, err := stubtest.Serve(t, answer, handle).Infer(t.Context(), nil)
	require.NoError(t, err)
	y, err := tensor.View[int32](outputs[0])
	require.NoError(t, err)
	assert.Equal(t, []int32{42}, y)
}

// witness is a test that notes its failures.
type witness struct {
	testing.TB
	failures []string
}

func (w *witness) Errorf(format string, args ...any) {
	w.failures = append(w.failures, fmt.Sprintf(format, args...))
}

func (w *witness) FailNow() { runtime.Goexit() }

func TestAStubThatCannotServeFailsItsTest(t *testing.T) {
	var w witness
	t.Run("inner", func(t *testing.T) {
		w.TB = t
		ended := make(chan struct{})
		go func() {
			defer close(ended)
			stubtest.Serve(&w, answer, handle, stub.WithConcurrency(0))
		}()
		<-ended
	})
	require.Len(t, w.failures, 1)
	assert.Contains(t, w.failures[0], "a concurrency of 1 or more")
}
