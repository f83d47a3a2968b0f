package backend

import (
	"context"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/link"
	"github.com/tensorduct/tensorduct/tensor"
)

// Kept is one tensor that outlives its request or response, until [Kept.Release].
// [Request.Share] sends it any number of times with no copy. Do not write to it
// once it has been sent. It is safe for concurrent use.
type Kept struct{ kept *link.Kept }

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
	return &Kept{r.call.inputs.Keep(i)}, nil
}

// Keep holds on to an output after the response's release.
func (r Response) Keep(name string) (*Kept, error) {
	i, err := r.find(name)
	if err != nil {
		return nil, err
	}
	return &Kept{r.response.message.Keep(i)}, nil
}

// Share adds a kept tensor as an input, by reference. The model gets it
// read-only, unless the request is its last holder when it is sent.
func (r Request) Share(ctx context.Context, name string, k *Kept) error {
	if !r.current() {
		return errRequestEnded
	}
	return r.call.inputs.Share(ctx, r.call.model.pool, name, k.kept)
}

// Tensor returns the tensor in place. It has no data after the release.
func (k *Kept) Tensor() tensor.Tensor { return k.kept.Tensor() }

// Release lets go of the tensor. Requests that share it still hold it. It does
// nothing the second time.
func (k *Kept) Release() { k.kept.Release() }
