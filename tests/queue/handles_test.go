package queue

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/internal/testkit"
	"github.com/tensorduct/tensorduct/tensor"
)

// handle is a caller of the model "work", in some language.
type handle interface {
	submit(request) (pending, error)
	ready() bool
	close()
}

// request has the input x, of Size bytes of one value. The model logs the id when the call starts.
type request struct {
	ID      string
	Size    int
	Value   byte
	Params  map[string]any
	Timeout time.Duration // or 0 for none
}

// pending is a call. wait checks the response's output, and returns its parameters.
type pending struct {
	wait   func() (map[string]int, error)
	cancel func()
}

// callers opens a handle with a wait limit, in each language.
var callers = map[string]func(w *world, waitLimit time.Duration) handle{"go": openGo, "c": openC}

type goHandle struct {
	w     *world
	model *backend.Model
}

func openGo(w *world, waitLimit time.Duration) handle {
	model, err := backend.Open(w.ctx, "work", backend.WithSocket(w.socket), backend.WithWaitLimit(waitLimit))
	require.NoError(w, err)
	w.Cleanup(model.Close)
	return goHandle{w, model}
}

func (h goHandle) ready() bool { return h.model.Ready() }
func (h goHandle) close()      { h.model.Close() }

func (h goHandle) submit(r request) (pending, error) {
	ctx := context.Background()
	if r.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, r.Timeout)
		h.w.Cleanup(cancel)
	}
	made := h.model.NewRequest()
	require.NoError(h.w, made.Copy(h.w.ctx, tensor.FromSlice("x", bytes.Repeat([]byte{r.Value}, r.Size), int64(r.Size))))
	require.NoError(h.w, made.SetID(r.ID))
	for key, value := range r.Params {
		require.NoError(h.w, made.SetParam(key, value))
	}
	call, err := made.Submit(ctx)
	wait := func() (map[string]int, error) {
		response, err := call.Wait()
		if err != nil {
			return nil, err
		}
		defer response.Release()
		y, _ := backend.Output[byte](response, "y")
		assert.Equal(h.w, r.Size, bytes.Count(y, []byte{r.Value + 1}), r.ID)
		params := map[string]int{}
		for key, value := range response.Params() {
			number, _ := value.(int64)
			params[key] = int(number)
		}
		return params, nil
	}
	return pending{wait, call.Cancel}, err
}

// cHandle is the program core/tests/queue_caller.c. It takes a command on each line, and gives an answer for each.
type cHandle struct {
	w       *world
	process *os.Process
	killed  bool

	mu       sync.Mutex
	commands *json.Encoder
	answers  []chan answer // by their commands' numbers
}

type command struct {
	Number int
	Op     string // submit, wait, cancel, ready or close
	Call   int    // the number of its submit
	request
}

type answer struct {
	Number int
	Code   uint32
	Error  string
	Ready  bool
	Params map[string]int
}

func openC(w *world, waitLimit time.Duration) handle {
	program := testkit.BuildC(w, "queue_caller")
	cmd := exec.Command(program[0], fmt.Sprint(waitLimit.Milliseconds()))
	cmd.Env, cmd.Stderr = append(os.Environ(), "TENSORDUCT_SOCKET="+w.socket), os.Stderr
	input, err := cmd.StdinPipe()
	require.NoError(w, err)
	output, err := cmd.StdoutPipe()
	require.NoError(w, err)
	require.NoError(w, cmd.Start())
	h := &cHandle{w: w, process: cmd.Process, commands: json.NewEncoder(input)}
	var routing sync.WaitGroup
	routing.Go(func() { h.route(output) })
	w.Cleanup(func() {
		assert.NoError(w, input.Close())
		routing.Wait()
		err := cmd.Wait()
		assert.True(w, err == nil || h.killed, err)
	})
	require.True(w, h.ready())
	return h
}

func (h *cHandle) route(output io.Reader) {
	for lines := json.NewDecoder(output); ; {
		var a answer
		if lines.Decode(&a) != nil {
			return
		}
		h.mu.Lock()
		h.answers[a.Number] <- a
		h.mu.Unlock()
	}
}

func (h *cHandle) do(c command) (answer, error) {
	answered := make(chan answer, 1)
	h.mu.Lock()
	c.Number, h.answers = len(h.answers), append(h.answers, answered)
	err := h.commands.Encode(c)
	h.mu.Unlock()
	require.NoError(h.w, err)
	select {
	case a := <-answered:
		return a, status.Error(codes.Code(a.Code), a.Error)
	case <-time.After(testkit.Timeout):
		require.FailNow(h.w, "the C caller does not answer", "%+v", c)
		return answer{}, nil
	}
}

func (h *cHandle) ready() bool {
	a, _ := h.do(command{Op: "ready"})
	return a.Ready
}

func (h *cHandle) close() { _, _ = h.do(command{Op: "close"}) }

func (h *cHandle) submit(r request) (pending, error) {
	submitted, err := h.do(command{Op: "submit", request: r})
	wait := func() (map[string]int, error) {
		a, err := h.do(command{Op: "wait", Call: submitted.Number})
		return a.Params, err
	}
	return pending{wait, func() { _, _ = h.do(command{Op: "cancel", Call: submitted.Number}) }}, err
}
