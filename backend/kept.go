package backend

import (
	"context"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/lease"
	"github.com/tensorduct/tensorduct/tensor"
)

// Kept is one tensor that outlives its request, response or call, until [Kept.Release].
// [Request.Share] sends it any number of times with no copy. Do not write to it
// once it is kept. It is safe for concurrent use.
type Kept lease.Kept

// Tensor returns the tensor in place. The tensor has no data after Release. A tensor in a
// client's region is copied first, and has no data if the client has truncated the region.
func (k *Kept) Tensor() tensor.Tensor { return (*lease.Kept)(k).Tensor() }

// Release lets go of the tensor's memory. It does nothing the second time.
func (k *Kept) Release() { (*lease.Kept)(k).Release() }

// Keep holds on to an input, which you have already filled. Since it is still
// yours after the call, the model gets it read-only.
func (r Request) Keep(name string) (*Kept, error) {
	if !r.current() {
		return nil, errRequestEnded
	}
	e := r.request.inputs.Find(name)
	if e == nil {
		return nil, fault.New(codes.NotFound, "the request has no input %q", name)
	}
	return (*Kept)(r.request.inputs.Keep(e)), nil
}

// Keep holds on to an output after the response's release.
func (r Response) Keep(name string) (*Kept, error) {
	e, err := r.find(name)
	if err != nil {
		return nil, err
	}
	return (*Kept)(r.response.message.Keep(e)), nil
}

// Share adds a kept tensor as an input, by reference. The model gets it
// read-only, unless the request is its last holder when it is sent.
func (r Request) Share(ctx context.Context, name string, k *Kept) error {
	if !r.current() {
		return errRequestEnded
	}
	return r.request.model.pool.Share(ctx, &r.request.inputs.Tensors, name, (*lease.Kept)(k), nil)
}
