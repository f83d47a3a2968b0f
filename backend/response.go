package backend

import (
	"fmt"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/lease"
	"github.com/tensorduct/tensorduct/internal/link"
	"github.com/tensorduct/tensorduct/internal/reuse"
	"github.com/tensorduct/tensorduct/internal/schema"
	"github.com/tensorduct/tensorduct/tensor"
)

// response is the state behind a Response. It is reused.
type response struct {
	generation atomic.Uint64 // advances at each release
	message    link.Message
	final      bool
	code       codes.Code
}

var responses reuse.Cache[response]

func (r *response) recycle() {
	r.message.Reset()
	responses.Put(r)
}

// prepareResponse gets the next reply's response while the caller has nothing else to do.
// Like takeResponse, it needs the model's lock.
func (m *Model) prepareResponse() {
	if m.spareResponse == nil {
		m.spareResponse = responses.Get()
	}
}

func (m *Model) takeResponse() *response {
	m.prepareResponse()
	r := m.spareResponse
	m.spareResponse = nil
	return r
}

// accept hands a response to the user, or else frees it. It needs no lock.
func (m *Model) accept(r *response, p *plan) (Response, error) {
	if err := r.check(p); err != nil {
		r.recycle()
		return Response{}, fault.New(codes.Internal, "model %q sent a wrong output: %w", m.name, err)
	}
	return Response{r, r.generation.Load()}, nil
}

// check makes sure that the outputs were requested and are valid tensors, whatever
// library the stub uses, and converts them to this host's byte order. Whether they
// may depart from the declaration is the stub's decision.
func (r *response) check(p *plan) error {
	var seen schema.Set
	for i := range r.message.Entries {
		e := &r.message.Entries[i]
		if !p.Outputs.Has(e.Index) || seen.Has(e.Index) {
			return fmt.Errorf("tensor %q was not requested, or came twice", e.Name)
		}
		seen.Add(e.Index)
		if err := e.Accept(); err != nil {
			return err
		}
	}
	return nil
}

// Response holds validated outputs, in this host's byte order, until
// [Response.Release]. You may write to one unless it is marked ReadOnly. Several
// goroutines may read a response. The zero Response is a released one.
type Response struct {
	response   *response
	generation uint64
}

func (r Response) current() bool {
	return r.response != nil && r.response.generation.Load() == r.generation
}

// Output returns an output's elements in place.
func Output[T tensor.Element](r Response, name string) ([]T, error) {
	e, err := r.find(name)
	if err != nil {
		return nil, err
	}
	values, err := lease.View[T](&e.Tensor)
	if err != nil {
		return nil, fault.With(codes.InvalidArgument, err)
	}
	return values, nil
}

// Output returns an output in place. It fails with NotFound if the output was
// not requested, or the model left it out.
func (r Response) Output(name string) (tensor.Tensor, error) {
	e, err := r.find(name)
	if err != nil {
		return tensor.Tensor{}, err
	}
	return e.Tensor, nil
}

func (r Response) find(name string) (*lease.Entry, error) {
	if !r.current() {
		return nil, fault.New(codes.FailedPrecondition, "output %q: the response was released", name)
	}
	e := r.response.message.Find(name)
	if e == nil {
		return nil, fault.New(codes.NotFound, "the response has no output %q", name)
	}
	return e, nil
}

// Outputs returns all outputs in place, in the order that the model made them.
// The slice too lasts only until the release.
func (r Response) Outputs() []tensor.Tensor {
	if !r.current() {
		return nil
	}
	return r.response.message.List()
}

// Params returns a copy of the response parameters, as bool, int64, uint64,
// float64 and string values, or nil if there are none.
func (r Response) Params() map[string]any {
	if !r.current() {
		return nil
	}
	return r.response.message.Params()
}

// Final reports whether the model marked this response as the call's last. A
// decoupled model may instead end the call later, with no response.
func (r Response) Final() bool { return r.current() && r.response.final }

// Err returns the error that a decoupled model has sent in place of outputs, without ending
// its call. It is always nil unless the model was opened [WithErrorResponses].
func (r Response) Err() error {
	if !r.current() || r.response.code == codes.OK {
		return nil
	}
	return fault.New(r.response.code, "%s", r.response.message.ErrorText())
}

// Timing is what a stub says about the execution that answered a call.
type Timing struct {
	// Busy is how long the model had worked on the execution when it answered.
	Busy time.Duration
	// BatchCalls is the number of calls that the execution served. BatchRows is the sum of
	// their batch sizes, or 0 if the model has no batch dimension.
	BatchCalls, BatchRows int
	// BatchDelay is how long the call was in a queue that forms batches.
	BatchDelay time.Duration
}

// Timing returns zeros unless [Request.WantTiming] asked for it.
func (r Response) Timing() Timing {
	if !r.current() {
		return Timing{}
	}
	return Timing(r.response.message.Timing())
}

// Release gives the outputs' memory back. It does nothing the second time.
func (r Response) Release() {
	if r.current() && r.response.generation.CompareAndSwap(r.generation, r.generation+1) {
		r.response.recycle()
	}
}
