package ensemble

import (
	"context"
	"errors"
	"io"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/sequence"
	"github.com/tensorduct/tensorduct/internal/tracing"
	"github.com/tensorduct/tensorduct/stub"
)

// run is one call of an ensemble.
type run struct {
	*server
	*plan
	ctx    context.Context
	fail   context.CancelCauseFunc // the first failure ends every step
	params map[string]any
	id     string
	trace  string          // the call's context, or "" if the call is not traced
	baton  *sequence.Baton // keeps the calls of a sequence in order at each step that has sequences

	mu   sync.Mutex // guards the making of responses
	call stub.Call
}

// frame holds the tensors of one scope, for the call or for one response.
type frame struct {
	outer  *frame
	scope  *step
	values []value // by node
	last   bool    // its scope is known to have no later frame
}

type value struct {
	made  sync.WaitGroup // done once kept is final
	kept  *backend.Kept  // nil if it was left out
	marks map[string]any // what its maker's response says of the sequence, for the steps that take it
	uses  atomic.Int32   // still to come
}

func (s *server) handle(call stub.Call) error {
	r := &run{server: s, plan: s.graph.plan(call.Wants), params: call.Params(), id: call.ID(), call: call}
	r.trace, _ = r.params[tracing.Param].(string)
	delete(r.params, tracing.Param) // each step gets a context of its own
	r.ctx, r.fail = context.WithCancelCause(call.Context())
	defer r.fail(nil)
	r.baton = sequence.BatonOf(r.ctx)
	f := r.newFrame(nil, nil)
	f.last = true
	for _, in := range s.graph.inputs {
		f.values[in.index].kept = in.take(call)
	}
	r.runFrame(f)
	failure := context.Cause(r.ctx)
	if failure != nil {
		for _, step := range s.graph.steps {
			r.baton.Fail(step, failure)
		}
	}
	return failure
}

// take returns nil for an optional input that the caller left out.
func (in input) take(call stub.Call) *backend.Kept {
	k, _ := call.Take(in.name)
	if k == nil || in.reshape == nil {
		return k
	}
	defer k.Release()
	return in.reshape.apply(k)
}

func (r *run) newFrame(outer *frame, scope *step) *frame {
	f := &frame{outer: outer, scope: scope, values: make([]value, len(r.uses))}
	for i, uses := range r.uses {
		f.values[i].uses.Store(uses)
	}
	for _, strand := range r.scopes[scope].strands {
		for _, s := range strand {
			for _, e := range s.outputs {
				f.values[e.index].made.Add(1)
			}
		}
	}
	return f
}

// await returns a tensor once its maker has ended.
func (f *frame) await(n *node) *value {
	for f.scope != n.scope() {
		f = f.outer
	}
	v := &f.values[n.index]
	v.made.Wait()
	return v
}

// share passes a tensor on. After its last use the receiver is its only holder, and may write to it.
func (v *value) share(e edge, to func(name string, k *backend.Kept) error) error {
	k := v.kept
	if e.rebatch {
		k = rebatched(k, len(e.as.Shape))
		defer k.Release()
	}
	if e.reshape != nil {
		k = e.reshape.apply(k)
		defer k.Release()
	}
	err := to(e.as.Name, k)
	if v.uses.Add(-1) == 0 {
		v.kept.Release()
	}
	return err
}

// runFrame runs a scope's steps and answers with its outputs.
func (r *run) runFrame(f *frame) {
	var strands sync.WaitGroup
	scope := r.scopes[f.scope]
	decoupled := r.graph.Decoupled()
	for i, strand := range scope.strands {
		if i == len(scope.strands)-1 && (!decoupled || len(scope.outputs) == 0) {
			r.runStrand(f, strand)
		} else {
			strands.Go(func() { r.runStrand(f, strand) })
		}
	}
	if err := r.respond(f, scope.outputs, decoupled); err != nil {
		r.fail(err)
	}
	strands.Wait()
	for i := range f.values {
		if k := f.values[i].kept; k != nil {
			k.Release()
		}
	}
}

func (r *run) runStrand(f *frame, strand []*step) {
	for _, s := range strand {
		if err := r.runStep(f, s); err != nil {
			r.fail(fault.New(fault.Code(err), "in ensemble %q, %s: %w", r.graph.declared.Name, s, err))
		}
		for _, e := range s.outputs {
			f.values[e.index].made.Done()
		}
	}
}

// lacks returns the first input that a step needs and that was left out, or nil.
func (f *frame) lacks(s *step) *edge {
	for i := range s.inputs {
		if e := &s.inputs[i]; f.await(e.node).kept == nil && !e.as.Optional {
			return e
		}
	}
	return nil
}

// runStep skips a step if an earlier one left out an input that it needs.
func (r *run) runStep(f *frame, s *step) error {
	for _, e := range s.inputs {
		if e.producer == nil && !e.as.Optional && f.await(e.node).kept == nil {
			return fault.New(codes.InvalidArgument, "its input %q needs the ensemble's optional input %q, which was not given", e.as.Name, e.name)
		}
	}
	skipped := f.lacks(s) != nil
	baton := r.baton
	if f.scope != nil || !s.model.Sequences { // after a decoupled step, a step may run any number of times
		baton = nil
	}
	err := baton.Await(r.ctx, s)
	if err != nil || baton != nil && r.ctx.Err() != nil {
		return err
	}
	if skipped {
		baton.Pass(s)
		return nil
	}
	// Places are taken in the steps' order, with every input at hand, so no two calls wait for each other.
	if places := r.places[s]; places != nil {
		leave, ok := places.take(r.ctx)
		defer leave()
		if !ok {
			return nil // the call fails with the cause
		}
	}
	request := r.handles[s.model.Address].NewRequest()
	defer request.Release()
	err = r.addExtras(request, f, s)
	for _, e := range s.inputs {
		if v := f.await(e.node); v.kept != nil && err == nil {
			err = v.share(e, func(name string, k *backend.Kept) error { return request.Share(r.ctx, name, k) })
		}
	}
	if err != nil {
		return err
	}
	hop, err := r.traceStep(request, s)
	if err != nil {
		return err
	}
	busy, err := r.callStep(f, s, request, baton)
	r.report(hop, busy, err)
	return err
}

// callStep also returns the time that the step's model worked for, if the request asks for that.
func (r *run) callStep(f *frame, s *step, request backend.Request, baton *sequence.Baton) (busy time.Duration, err error) {
	call, err := request.Submit(r.ctx)
	if err != nil {
		return 0, err
	}
	baton.Pass(s)
	if s.model.Decoupled {
		return 0, r.runStream(f, s, call)
	}
	response, err := call.Wait()
	busy = response.Timing().Busy
	f.keep(s, response)
	return busy, err
}

func (r *run) addExtras(request backend.Request, f *frame, s *step) (err error) {
	for _, e := range s.outputs {
		if r.uses[e.index] > 0 {
			request.Want(e.as.Name)
		}
	}
	for key, value := range r.params {
		err = errors.Join(err, request.SetParam(key, value))
	}
	for _, e := range s.inputs {
		for key, value := range f.await(e.node).marks {
			err = errors.Join(err, request.SetParam(key, value))
		}
	}
	if r.id != "" {
		err = errors.Join(err, request.SetID(r.id))
	}
	return err
}

// runStream takes a decoupled step's responses through the later steps one by one,
// which keeps their order, and holds the step back for a slow reader.
func (r *run) runStream(f *frame, s *step, call backend.Call) (err error) {
	defer call.Cancel()
	for err == nil && r.ctx.Err() == nil {
		var response backend.Response
		if response, err = call.Next(); err == nil {
			inner := r.newFrame(f, s)
			inner.last = f.last && response.Final()
			inner.keep(s, response)
			r.runFrame(inner)
		}
	}
	if err == io.EOF { //nolint:errorlint // the mark is never wrapped
		return nil
	}
	return err
}

// keep takes a step's outputs, and releases its response.
func (f *frame) keep(s *step, response backend.Response) {
	marks := response.Params()
	maps.DeleteFunc(marks, func(key string, _ any) bool {
		return key != sequence.IDParam && key != sequence.StartParam && key != sequence.EndParam
	})
	for _, e := range s.outputs {
		f.values[e.index].marks = marks
		f.values[e.index].kept, _ = response.Keep(e.as.Name) // it may not be wanted, or be left out
	}
	response.Release()
}

func (r *run) respond(f *frame, outputs []edge, decoupled bool) error {
	for _, e := range outputs {
		if f.await(e.node).kept == nil && !decoupled {
			if err := r.checkMissing(f, e.node); err != nil {
				return err
			}
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	made := false
	for _, e := range outputs {
		if v := f.await(e.node); v.kept != nil && r.ctx.Err() == nil {
			if err := v.share(e, r.call.Share); err != nil {
				r.fail(fault.New(fault.Code(err), "in ensemble %q: %w", r.graph.declared.Name, err)) // before another response takes the rest
			}
			made = true
		}
	}
	// What is unsent goes with the final mark, which a client may be waiting to see on a response.
	final := f.last && r.answering == 1
	if made && decoupled && !final && r.ctx.Err() == nil {
		return r.call.Send()
	}
	return nil
}

// checkMissing lets a step leave out an output of the ensemble, as any model may. If the
// step could not run, it names the first step to leave out a tensor that was needed.
func (r *run) checkMissing(f *frame, output *node) error {
	n := output
	for n.producer != nil {
		e := f.lacks(n.producer)
		if e == nil {
			break
		}
		n = e.node
	}
	if n == output || n.producer == nil { // a step that lacks the caller's input has failed the call
		return nil
	}
	return fault.New(codes.Internal, "in ensemble %q, %s left out its output %q, which output %q needs",
		r.graph.declared.Name, n.producer, n.spec.Name, output.name)
}
