package bench

import (
	"context"
	"time"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/internal/child"
	"github.com/tensorduct/tensorduct/stub"
	"github.com/tensorduct/tensorduct/tensor"
)

func (s *session) openTensorduct(ctx context.Context, row Row, w *work) (runner, error) {
	name, role, options := s.newName(), "stub", []backend.Option{}
	if row.Case == "sleeping" {
		role, options = "sleeping-stub", append(options, backend.WithSpin(0))
	} else if row.isWide() {
		role = "wide-stub"
	} else if row.Case == "working" {
		role = "working-stub"
	}
	peer, err := s.startPeer([]string{role, s.daemonSocket(), name})
	if err != nil {
		return runner{}, err
	}
	return s.callStub(ctx, row, w, peer, s.daemonSocket(), name, options...)
}

// callStub takes over the process of a stub.
func (s *session) callStub(ctx context.Context, row Row, w *work, peer *child.Process, socket, name string, options ...backend.Option) (runner, error) {
	model, err := backend.Open(ctx, name, append(options, backend.WithSocket(socket))...)
	if err != nil {
		peer.Stop()
		return runner{}, err
	}
	e := &echo{ctx: ctx, model: model, work: w, size: int64(row.Bytes)}
	r := runner{pids: []int{peer.PID()}, run: oneAtATime(e.call), close: func() {
		model.Close()
		peer.Stop()
	}}
	if row.Case == "pipelined" {
		r.run = e.pipeline
	} else if row.isWide() {
		r.run = oneAtATime(e.callWide)
	} else if row.Case == "working" {
		r.run = withGaps(e.callWorking)
	}
	return r, nil
}

// echo makes calls as a user would, with a context that can be cancelled.
type echo struct {
	ctx   context.Context
	model *backend.Model
	work  *work
	size  int64
}

func (e *echo) submit() (call backend.Call, want uint64, err error) {
	request := e.model.NewRequest()
	input, err := backend.Alloc[byte](e.ctx, request, "in", e.size)
	if err != nil {
		request.Release()
		return call, 0, err
	}
	want = e.work.request(input)
	call, err = request.Submit(e.ctx)
	return call, want, err
}

func (e *echo) wait(call backend.Call, want uint64) error {
	response, err := call.Wait()
	if err != nil {
		return err
	}
	defer response.Release()
	output, err := backend.Output[byte](response, "out")
	if err != nil {
		return err
	}
	return check(output, want)
}

func (e *echo) call() error {
	call, want, err := e.submit()
	if err != nil {
		return err
	}
	return e.wait(call, want)
}

// pipeline keeps pipelineDepth calls in flight from one goroutine.
func (e *echo) pipeline(t *turn) (err error) {
	var flights [pipelineDepth]struct {
		call  backend.Call
		want  uint64
		start time.Duration
	}
	clock, more := now(), true
	for sent, done := 0, 0; more || done < sent; {
		if more && sent-done < pipelineDepth {
			f := &flights[sent%pipelineDepth]
			f.start = clock
			f.call, f.want, err = e.submit()
			sent++
		} else {
			f := &flights[done%pipelineDepth]
			err = e.wait(f.call, f.want)
			clock, more = t.record(f.start)
			done++
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func serveStub(ctx context.Context, name string, handler stub.Handler, options ...stub.Option) error {
	model := stub.Model{
		Name:    name,
		Inputs:  []tensor.Spec{{Name: "in", DataType: tensor.Uint8, Shape: tensor.Shape{-1}}},
		Outputs: []tensor.Spec{{Name: "out", DataType: tensor.Uint8, Shape: tensor.Shape{-1}}},
	}
	return stub.Serve(ctx, model, handler, options...)
}

// answerWith returns the handler of a model that reads its input and fills its output.
func answerWith(model func(input, output []byte) error) stub.Handler {
	return func(call stub.Call) error {
		input, err := stub.Input[byte](call, "in")
		if err != nil {
			return err
		}
		output, err := stub.Alloc[byte](call, "out", int64(len(input)))
		if err != nil {
			return err
		}
		return model(input, output)
	}
}
