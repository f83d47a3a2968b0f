package ensemble

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/link"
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

	mu   sync.Mutex // guards the making of responses
	call stub.Call
}

// frame holds the tensors of one scope, for the call or for one response.
type frame struct {
	outer  *frame
	scope  *step
	values []value // by node
}

type value struct {
	made sync.WaitGroup // done once kept is final
	kept *link.Kept     // nil if it was left out
	uses atomic.Int32   // still to come
}

func (s *server) handle(call stub.Call) error {
	r := &run{server: s, plan: s.graph.plan(call.Wants), params: call.Params(), id: call.ID(), call: call}
	r.ctx, r.fail = context.WithCancelCause(call.Context())
	defer r.fail(nil)
	f := r.newFrame(nil, nil)
	for _, n := range s.graph.inputs {
		f.values[n.index].kept, _ = call.Take(n.name) // an optional one may be missing
	}
	r.runFrame(f)
	return context.Cause(r.ctx)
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
func (v *value) share(e edge, to func(name string, k *link.Kept) error) error {
	k := v.kept
	if e.rebatch {
		k = link.Rebatched(k, len(e.as.Shape))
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

// runStep skips a step if an input that it needs was left out.
func (r *run) runStep(f *frame, s *step) error {
	for _, e := range s.inputs {
		if f.await(e.node).kept == nil && !e.as.Optional {
			return nil
		}
	}
	request := r.handles[s.model.Address].NewRequest()
	defer request.Release()
	err := r.addExtras(request, s)
	for _, e := range s.inputs {
		if v := f.await(e.node); v.kept != nil && err == nil {
			err = v.share(e, func(name string, k *link.Kept) error { return request.Share(r.ctx, name, k) })
		}
	}
	if err != nil {
		return err
	} else if s.model.Decoupled {
		return r.runStream(f, s, request)
	}
	response, err := request.Call(r.ctx)
	f.keep(s, response)
	return err
}

func (r *run) addExtras(request backend.Request, s *step) (err error) {
	for _, e := range s.outputs {
		if r.uses[e.index] > 0 {
			request.Want(e.as.Name)
		}
	}
	for key, value := range r.params {
		err = errors.Join(err, request.SetParam(key, value))
	}
	if r.id != "" {
		err = errors.Join(err, request.SetID(r.id))
	}
	return err
}

// runStream takes a decoupled step's responses through the later steps one by one,
// which keeps their order, and holds the step back for a slow reader.
func (r *run) runStream(f *frame, s *step, request backend.Request) error {
	call, err := request.Submit(r.ctx)
	defer call.Cancel()
	for err == nil && r.ctx.Err() == nil {
		var response backend.Response
		if response, err = call.Next(); err == nil {
			inner := r.newFrame(f, s)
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
	for _, e := range s.outputs {
		f.values[e.index].kept, _ = response.Keep(e.as.Name) // it may not be wanted, or be left out
	}
	response.Release()
}

func (r *run) respond(f *frame, outputs []edge, decoupled bool) error {
	for _, e := range outputs {
		if f.await(e.node).kept == nil && !decoupled {
			return r.errMissing(f, e.node)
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
	if made && decoupled && r.ctx.Err() == nil {
		return r.call.Send()
	}
	return nil
}

// errMissing names the first step to leave out a tensor that an output needs.
func (r *run) errMissing(f *frame, output *node) error {
	n := output
	for i := 0; n.producer != nil && i < len(n.producer.inputs); i++ {
		if e := n.producer.inputs[i]; f.await(e.node).kept == nil && !e.as.Optional {
			n, i = e.node, -1
		}
	}
	if n.producer == nil {
		return fault.New(codes.InvalidArgument, "in ensemble %q, output %q needs the input %q", r.graph.declared.Name, output.name, n.name)
	}
	return fault.New(codes.Internal, "in ensemble %q, %s left out its output %q, which output %q needs",
		r.graph.declared.Name, n.producer, n.spec.Name, output.name)
}
