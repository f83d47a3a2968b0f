package backend

import (
	"context"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/link"
)

// Kept is one tensor that outlives its request or response. Its method Tensor returns
// it in place, and Release lets go of it; both are safe for concurrent use.
// [Request.Share] sends it any number of times with no copy. Do not write to it
// once it is kept.
type Kept = link.Kept

// Keep holds on to an input, which you have already filled. Since it is still
// yours after the call, the model gets it read-only.
func (r Request) Keep(name string) (*Kept, error) {
	if !r.current() {
		return nil, errRequestEnded
	}
	i := r.call.inputs.Find(name)
	if i < 0 {
		return nil, fault.New(codes.NotFound, "the request has no input %q", name)
	}
	return r.call.inputs.Keep(i), nil
}

// Keep holds on to an output after the response's release.
func (r Response) Keep(name string) (*Kept, error) {
	i, err := r.find(name)
	if err != nil {
		return nil, err
	}
	return r.response.message.Keep(i), nil
}

// Share adds a kept tensor as an input, by reference. The model gets it
// read-only, unless the request is its last holder when it is sent.
func (r Request) Share(ctx context.Context, name string, k *Kept) error {
	if !r.current() {
		return errRequestEnded
	}
	return r.call.inputs.Share(ctx, r.call.model.pool, name, k, nil)
}
