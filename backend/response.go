package backend

import (
	"fmt"
	"slices"
	"sync/atomic"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/link"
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

var responses = link.Cache[response]{New: func() *response { return new(response) }}

func (r *response) recycle() {
	r.message.Reset()
	responses.Put(r)
}

// accept checks that the outputs were requested and are valid tensors, whatever
// library the stub uses, and converts them to this host's byte order. Whether they
// may depart from the declaration is the stub's decision.
func (r *response) accept(p *plan) error {
	var seen schema.Set
	for i := range r.message.Tensors {
		index := r.message.Index(i)
		if !p.Outputs.Has(index) || seen.Has(index) {
			return fmt.Errorf("tensor %q was not requested, or came twice", r.message.Tensors[i].Name)
		}
		seen.Add(index)
		if err := r.message.Accept(i); err != nil {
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
	i, err := r.find(name)
	if err != nil {
		return nil, err
	}
	values, err := link.View[T](&r.response.message.Tensors[i])
	return values, fault.With(codes.InvalidArgument, err)
}

// Output returns an output in place. It fails with NotFound if the output was
// not requested, or the model left it out.
func (r Response) Output(name string) (tensor.Tensor, error) {
	i, err := r.find(name)
	if err != nil {
		return tensor.Tensor{}, err
	}
	return r.response.message.Tensors[i], nil
}

func (r Response) find(name string) (int, error) {
	if !r.current() {
		return 0, fault.New(codes.FailedPrecondition, "output %q: the response was released", name)
	}
	i := r.response.message.Find(name)
	if i < 0 {
		return 0, fault.New(codes.NotFound, "the response has no output %q", name)
	}
	return i, nil
}

// Outputs returns all outputs in place, in the order that the model made them.
// The slice too lasts only until the release.
func (r Response) Outputs() []tensor.Tensor {
	if !r.current() {
		return nil
	}
	return slices.Clip(r.response.message.Tensors)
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

// Timing has the fields Busy, BatchCalls, BatchRows and BatchDelay: how long the execution
// that answered a call had run, the calls and rows in its batch, and the call's wait for that.
type Timing = link.Timing

// Timing returns zeros unless [Request.WantTiming] asked for it.
func (r Response) Timing() Timing {
	if !r.current() {
		return Timing{}
	}
	return r.response.message.Timing()
}

// Release gives the outputs' memory back. It does nothing the second time.
func (r Response) Release() {
	if r.response != nil && r.response.generation.CompareAndSwap(r.generation, r.generation+1) {
		r.response.recycle()
	}
}
