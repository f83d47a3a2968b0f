package door

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/tensor"
)

// admitInputs waits for the request's turn at shared memory.
func (c *Call) admitInputs(ctx context.Context) error {
	var sizeBytes int64
	for i := range c.Inputs {
		if in := &c.Inputs[i]; !c.lends(in) {
			sizeBytes += in.sizeBytes
			if err := c.door.CheckFits(sizeBytes); err != nil {
				return About(in.Name, err)
			}
		}
	}
	if c.Delivery == Queued {
		// Small requests with large replies could otherwise fill the budget faster than their client reads.
		sizeBytes = max(sizeBytes, min(c.model.replyBytes.Load(), c.door.shared.Limit()/4))
	}
	if sizeBytes <= SmallBytes {
		return nil
	}
	c.door.NoteLarge()
	ticket := &c.Pass.shared
	if c.Spool != nil {
		if ticket.TryUse(sizeBytes) {
			return nil
		}
		// Shared memory is scarce, so none is held for a sender that may be slow.
		if err := c.Spool(); err != nil {
			return err
		}
	}
	err := ticket.Use(ctx, sizeBytes)
	ticket.Settle()
	return err
}

// alloc waits while replies and running calls fill the budget, for as long as any of them finish.
func (c *Call) alloc(ctx context.Context, out backend.Request, in *Input) (t tensor.Tensor, err error) {
	const pause = 50 * time.Millisecond // the library may refuse without a wait
	c.Pass.Client.Allocating.Begin()
	defer c.Pass.Client.Allocating.End()
	since, freed := time.Now(), c.door.largeReplies.Load()
	for {
		if in.DataType == tensor.Bytes {
			t, err = out.AllocBytes(ctx, in.Name, in.sizeBytes, in.Shape...)
		} else {
			t, err = out.Alloc(ctx, in.Name, in.DataType, in.Shape...)
		}
		if err == nil || !IsOverload(err) {
			return t, err
		}
		if now := c.door.largeReplies.Load(); now != freed {
			since, freed = time.Now(), now
		}
		if time.Since(since) >= c.door.AdmissionTimeout {
			return t, fault.With(codes.Unavailable, err)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return t, fault.With(fault.Code(ctx.Err()), err)
		}
	}
}
