package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/internal/testkit"
	"github.com/tensorduct/tensorduct/stub"
	"github.com/tensorduct/tensorduct/tensor"
)

func npy(t *testing.T, array tensor.Tensor) string {
	var file bytes.Buffer
	require.NoError(t, tensor.WriteNPY(&file, array))
	return file.String()
}

func (s *shell) write(name, content string) {
	require.NoError(s.t, os.WriteFile(s.path(name), []byte(content), 0o600))
}

func (s *shell) read(name string) string {
	content, err := os.ReadFile(s.path(name))
	require.NoError(s.t, err)
	return string(content)
}

func vector[T tensor.Element](values ...T) tensor.Tensor {
	return tensor.FromSlice("", values, int64(len(values)))
}

// newScaleShell has a daemon, the example stub and an input for it in x.npy.
func newScaleShell(t *testing.T) *shell {
	s := newShell(t)
	s.startDaemon()
	s.startScale()
	s.write("x.npy", npy(t, vector[float32](1, 2, 4.5)))
	return s
}

// newModelShell has a daemon and a model "m" with optional outputs: n, an INT32, and text.
func newModelShell(t *testing.T, decoupled bool, handler stub.Handler) *shell {
	s := newShell(t)
	s.startDaemon()
	s.serveModel(stub.Model{Name: "m", Decoupled: decoupled, Outputs: []tensor.Spec{
		{Name: "n", DataType: tensor.Int32, AnyShape: true, Optional: true},
		{Name: "text", DataType: tensor.Bytes, Optional: true},
	}}, handler)
	return s
}

func TestInferSummarisesEveryOutputByDefault(t *testing.T) {
	assert.Equal(t, "y: FP32 [3]\n  2 4 9\n  min 2, max 9, mean 5\nsum: FP32 []\n  7.5\n",
		newScaleShell(t).ok("infer", "scale", "-i", "x=x.npy"))
}

func TestInferSavesTheRequestedOutputs(t *testing.T) {
	s := newScaleShell(t)
	x, y := make([]float32, 100_000), make([]float32, 100_000)
	for i := range x {
		x[i], y[i] = float32(i), float32(2*i)
	}
	s.write("in, a=b.npy", npy(t, vector(x...).ConvertOrder(tensor.BigEndian)))
	assert.Equal(t, "y: FP32 [100000] -> out, c=d.npy\n", s.ok("infer", "scale", "-i", "x=in, a=b.npy", "-o", "y=out, c=d.npy"))
	assert.True(t, npy(t, vector(y...)) == s.read("out, c=d.npy"))
	assert.Equal(t, []string{"in, a=b.npy", "out, c=d.npy", "x.npy"}, s.files())
}

func TestInferReplacesAFileThroughItsLinkAndKeepsItsMode(t *testing.T) {
	s := newScaleShell(t)
	require.NoError(t, errors.Join(os.Chmod(s.path("x.npy"), 0o640), os.Symlink("x.npy", s.path("link"))))
	s.ok("infer", "scale", "-i", "x=x.npy", "-o", "y=link")
	assert.Equal(t, npy(t, vector[float32](2, 4, 9)), s.read("x.npy"))
	info, err := os.Stat(s.path("x.npy"))
	require.NoError(t, err)
	assert.Equal(t, fs.FileMode(0o640), info.Mode())
}

func TestInferWorksInAPipeline(t *testing.T) {
	s := newScaleShell(t)
	var text bytes.Buffer
	cmd := s.command("infer", "scale", "-i", "x=/dev/stdin", "-o", "y=/dev/stdout", "-o", "sum")
	cmd.Stdin, cmd.Stderr = bytes.NewBufferString(s.read("x.npy")), &text
	stdout, err := cmd.Output()
	require.NoError(t, err)
	assert.Equal(t, npy(t, vector[float32](2, 4, 9)), string(stdout))
	assert.Contains(t, text.String(), "sum: FP32 []\n  7.5\n")
}

func TestInferExplainsAWrongRequest(t *testing.T) {
	s := newScaleShell(t)
	s.write("double.npy", npy(t, vector(1.0)))
	s.write("matrix.npy", npy(t, tensor.FromSlice("", []float32{1}, 1, 1)))
	s.write("cut.npy", s.read("x.npy")[:130])
	for want, args := range map[string][]string{
		`double.npy: tensor "x": datatype is FP64, but the model declares FP32; save a.astype("float32")`: {"-i", "x=double.npy"},

		`matrix.npy: tensor "x": shape is [1,1]`: {"-i", "x=matrix.npy"},
		"cut.npy: npy: file is truncated":        {"-i", "x=cut.npy"},
		"open none.npy: no such file":            {"-i", "x=none.npy"},
		`has no input "z"`:                       {"-i", "z=x.npy"},
		`has no output "z"`:                      {"-i", "x=x.npy", "-o", "z"},
		"named twice":                            {"-i", "x=x.npy", "-o", "y", "-o", "y"},
		`needs the inputs ["x"]`:                 {},
		`-i "x.npy" is not NAME=FILE`:            {"-i", "x.npy"},
		`-o "y=" is neither`:                     {"-o", "y="},
		`-p "k" is not KEY=VALUE`:                {"-p", "k"},
		`parameter "k" is given twice`:           {"-p", "k=1", "-p", "k=2"},
		"1e999 is out of range":                  {"-p", "k=1e999"},
	} {
		s.fails(want, append([]string{"infer", "scale"}, args...)...)
	}
	s.fails("name the model", "infer")
	s.fails(`the running models are ["scale"]`, "infer", "scal")
}

func TestInferWaitsOnlyIfAsked(t *testing.T) {
	s := newShell(t)
	testkit.Build(t, "examples/stub", "")
	s.write("x.npy", npy(t, vector[float32](3)))
	s.fails(`start one with "tensorduct serve"`, "infer", "scale", "-i", "x=x.npy")
	call := s.start("infer", "scale", "-i", "x="+s.path("x.npy"), "-o", "y", "--wait", "1m")
	s.startDaemon()
	s.startScale()
	assert.Zero(t, call.Wait(t))
	assert.Equal(t, "y: FP32 [1]\n  6\n", call.Output())
}

func TestInferDoesNotHangOnAStoppedStub(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.startDaemon()
	suspend(t, s.startScale())
	s.fails(`no instance of model "scale" has answered`, "infer", "scale")
}

func TestInferFindsABadOutputPathBeforeTheModelRuns(t *testing.T) {
	var calls atomic.Int32
	s := newModelShell(t, false, func(stub.Call) error { calls.Add(1); return nil })
	require.NoError(t, os.Symlink("a.npy", s.path("link")))
	s.fails(`cannot write output "n" to none/n.npy: no such file or directory`, "infer", "m", "-o", "n=none/n.npy")
	s.fails("is a directory", "infer", "m", "-o", "n=.")
	s.fails(`outputs "n" and "text" would both be written to ./link`, "infer", "m", "-o", "n=a.npy", "-o", "text=./link")
	assert.Zero(t, calls.Load())
	assert.Equal(t, []string{"link"}, s.files())

	assert.Equal(t, "n: left out by the model, so n.npy was not written\ntext: left out by the model\n",
		s.ok("infer", "m", "-o", "n=n.npy", "-o", "text"))
}

func TestAFailureLeavesExistingFilesAlone(t *testing.T) {
	s := newModelShell(t, false, func(call stub.Call) error {
		if call.Params()["fail"] == true {
			return errors.New("out of\nluck")
		}
		text, err := tensor.FromStrings("", []string{"no .npy can hold this\x00"})
		return errors.Join(err, call.SetOutput("n", vector[int32](1)), call.SetOutput("text", text))
	})
	s.write("n.npy", "old n")
	s.write("text.npy", "old text")
	s.fails("out of luck", "infer", "m", "-o", "n=n.npy", "-o", "text=text.npy", "-p", "fail=true")
	s.fails("ends in a NUL byte", "infer", "m", "-o", "n=n.npy", "-o", "text=text.npy")

	reader, writer, err := os.Pipe()
	require.NoError(t, errors.Join(err, reader.Close()))
	defer writer.Close()
	cmd := s.command("infer", "m", "-o", "n=n.npy")
	cmd.Stdout = writer
	assert.EqualError(t, cmd.Run(), "exit status 1")

	assert.Equal(t, "old n", s.read("n.npy"))
	assert.Equal(t, "old text", s.read("text.npy"))
	assert.Equal(t, []string{"n.npy", "text.npy"}, s.files())
}

func TestParametersGoBothWaysWithTheirTypes(t *testing.T) {
	s := newModelShell(t, false, func(call stub.Call) (err error) {
		for key, value := range call.Params() {
			err = errors.Join(err, call.SetParam(fmt.Sprintf("%s %T", key, value), value))
		}
		return errors.Join(err, call.SetOutput("n", vector[int32](1)))
	})
	args := []string{"infer", "m", "-o", "n"}
	for _, param := range []string{"a=true", "b=-3", "c=18446744073709551615", "d=2.0", `e="3"`, "f=007", "g=x=y, z\x1b", "h=", "i=nan"} {
		args = append(args, "-p", param)
	}
	assert.Equal(t, `n: INT32 [1]
  1
parameter "a bool" = true
parameter "b int64" = -3
parameter "c uint64" = 18446744073709551615
parameter "d float64" = 2.0
parameter "e string" = "3"
parameter "f string" = "007"
parameter "g string" = "x=y, z\x1b"
parameter "h string" = ""
parameter "i string" = "nan"
`, s.ok(args...))
}

func TestInferNumbersTheResponsesOfADecoupledModel(t *testing.T) {
	s := newModelShell(t, true, func(call stub.Call) error {
		for i := range call.Params()["count"].(int64) {
			if err := errors.Join(call.SetOutput("n", vector(int32(10+i))), call.Send()); err != nil {
				return err
			}
		}
		if call.Params()["fail"] == true {
			return errors.New("it broke")
		}
		return nil
	})
	assert.Equal(t, "no responses\n", s.ok("infer", "m", "-p", "count=0"))
	assert.Equal(t, "response 1\nn: INT32 [1]\n  10\nresponse 2\nn: INT32 [1]\n  11\n", s.ok("infer", "m", "-p", "count=2"))

	s.write("n.1.npy", "old")
	s.fails("it broke; no file was saved", "infer", "m", "-p", "count=2", "-p", "fail=true", "-o", "n=n.npy")
	assert.Equal(t, "old", s.read("n.1.npy"))
	assert.Equal(t, []string{"n.1.npy"}, s.files())

	assert.Contains(t, s.ok("infer", "m", "-p", "count=40", "-o", "n=n.npy"), "response 40\nn: INT32 [1] -> n.40.npy\n")
	assert.Len(t, s.files(), 40)
	assert.Equal(t, npy(t, vector[int32](10)), s.read("n.1.npy"))
	assert.Equal(t, npy(t, vector[int32](49)), s.read("n.40.npy"))
}

func TestATimeoutOrASignalEndsTheCall(t *testing.T) {
	running := make(chan struct{}, 2)
	s := newModelShell(t, false, func(call stub.Call) error {
		running <- struct{}{}
		<-call.Context().Done()
		return call.Context().Err()
	})
	call := s.start("infer", "m", "-o", "n="+s.path("n.npy"))
	testkit.Eventually(t, "the model runs", func() bool { return len(running) > 0 })
	call.Signal(syscall.SIGINT)
	assert.Equal(t, 1, call.Wait(t))
	assert.Equal(t, "tensorduct: interrupted\n", call.Output())

	s.fails(`model "m" did not finish within the --timeout of 50ms`, "infer", "m", "-o", "n=n.npy", "--timeout", "50ms")
	assert.Empty(t, s.files())
}
