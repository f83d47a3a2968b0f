package door

import (
	"context"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/tensor"
)

// lastingLimits are the words of the library's RESOURCE_EXHAUSTED errors that no retry cures.
// An error from a stub arrives as only a code and a text.
var lastingLimits = []string{"can never fit", "the tensor headers and parameters take", "brings the parameters to"}

// isOverload reports whether an error is a shortage that may pass.
func isOverload(err error) bool {
	return fault.Code(err) == codes.ResourceExhausted &&
		!slices.ContainsFunc(lastingLimits, func(words string) bool { return strings.Contains(err.Error(), words) })
}

// checkFits refuses inputs that are larger than the whole budget.
func (d *Door) checkFits(sizeBytes int64) error {
	if budget := int64(d.Memory.BudgetBytes); budget > 0 && sizeBytes > budget {
		return fault.New(codes.ResourceExhausted, "the inputs' %d bytes can never fit the shared-memory budget of %d bytes; raise --budget", sizeBytes, budget)
	}
	return nil
}

// admitInputs waits for the request's turn at shared memory.
func (c *call) admitInputs(ctx context.Context) error {
	var sizeBytes int64
	for i := range c.inputs {
		if in := &c.inputs[i]; !c.lends(in) {
			sizeBytes += in.sizeBytes
			if err := c.door.checkFits(sizeBytes); err != nil {
				return about(in.Name, err)
			}
		}
	}
	if c.queued {
		// Small requests with large replies could otherwise fill the budget faster than their client reads.
		sizeBytes = max(sizeBytes, min(c.model.replyBytes.Load(), c.door.shared.Limit()/4))
	}
	if sizeBytes <= smallBytes {
		return nil
	}
	ticket := &c.pass.shared
	if c.spool != nil {
		if ticket.TryUse(sizeBytes) {
			return nil
		}
		// Shared memory is scarce, so it must not wait for a sender that may be slow.
		if err := c.spool(); err != nil {
			return err
		}
	}
	err := ticket.Use(ctx, sizeBytes)
	ticket.Settle()
	return err
}

// alloc waits while replies and running calls fill the budget, for as long as any of them finish.
func (c *call) alloc(ctx context.Context, out backend.Request, in *input) (t tensor.Tensor, err error) {
	const pause = 50 * time.Millisecond // the library may refuse without a wait
	c.pass.client.Allocating.Begin()
	defer c.pass.client.Allocating.End()
	since, freed := time.Now(), c.door.largeReplies.Load()
	for {
		if in.DataType == tensor.Bytes {
			t, err = out.AllocBytes(ctx, in.Name, in.sizeBytes, in.Shape...)
		} else {
			t, err = out.Alloc(ctx, in.Name, in.DataType, in.Shape...)
		}
		if err == nil || !isOverload(err) {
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
