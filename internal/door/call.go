package door

import (
	"cmp"
	"context"
	"io"
	"slices"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/shm"
	"github.com/tensorduct/tensorduct/tensor"
)

// call is a request on its way through a model. It is for one goroutine at a time.
type call struct {
	*request
	ctx      context.Context
	door     *Door
	model    *model
	declared *declaration
	rawOrder tensor.ByteOrder
	rows     int64

	sent    backend.Call
	pending bool // sent, with no response yet
	timing  backend.Timing

	arrived, submitted, answered time.Time
}

// begin validates a request and sends it. Unless it fails, follow it with [call.end].
func (d *Door) begin(ctx context.Context, r *request, arrived time.Time) (c *call, err error) {
	c = &call{request: r, ctx: ctx, door: d, rawOrder: d.RawOrder, arrived: arrived}
	if c.model, err = d.models.find(ctx, r.model, r.version); err != nil {
		return nil, err
	}
	if c.declared, err = c.model.declaration(ctx); err == nil {
		err = c.validate()
	}
	if err == nil {
		err = c.submit(ctx)
	}
	if err != nil {
		c.end(err)
		return nil, err
	}
	return c, nil
}

func (c *call) submit(ctx context.Context) error {
	handle, err := c.model.open(ctx)
	if err != nil {
		return err
	}
	if err := c.admitInputs(ctx); err != nil {
		return err
	}
	out := handle.NewRequest()
	defer out.Release()
	if err := c.addExtras(out); err != nil {
		return invalid("%w", err)
	}
	for i := range c.inputs {
		if err := c.addInput(ctx, out, &c.inputs[i]); err != nil {
			return err
		}
	}
	if c.finish != nil {
		if err := c.finish(); err != nil {
			return err
		}
	}
	c.pass.dropBuffers()
	c.pass.shared.Settle()
	c.submitted = time.Now()
	if c.sent, err = out.Submit(ctx); err == nil {
		c.pending = true
		c.model.stats.pending.Add(1)
	}
	return err
}

func (c *call) addExtras(out backend.Request) error {
	out.WantTiming()
	for i := range c.outputs {
		out.Want(c.outputs[i].name)
	}
	for key, value := range c.params {
		if key != byteOrderParam && key != emptyFinalParam && key != binaryOutputParam {
			if err := out.SetParam(key, value); err != nil {
				return err
			}
		}
	}
	if c.id == "" {
		return nil
	}
	return out.SetID(c.id)
}

// lends reports whether an input goes to the model by reference. One that is also an
// output would change while the other outputs were written.
func (c *call) lends(in *input) bool {
	return in.span.region != nil && !slices.ContainsFunc(c.outputs, func(o output) bool { return o.span.overlaps(in.span) })
}

func (c *call) addInput(ctx context.Context, out backend.Request, in *input) error {
	if c.lends(in) {
		t := in.Tensor
		t.Data = in.span.in(in.span.region.readOnly)
		return out.Lend(ctx, t, in.span.region.readOnly)
	}
	t, err := c.alloc(ctx, out, in)
	if err != nil {
		return err
	}
	if in.span.region == nil {
		err = in.payload.fill(t, c.rawOrder)
	} else {
		err = transfer(t.Data, in.span.in(in.span.region.readOnly), t.DataType, c.rawOrder)
	}
	if err != nil {
		return about(t.Name, err)
	}
	return fault.With(codes.InvalidArgument, t.Validate())
}

// transfer copies to or from a region whose elements are in an order.
func transfer(dst, src []byte, dataType tensor.DataType, order tensor.ByteOrder) error {
	return shm.Guard(func() error {
		if order != tensor.NativeOrder && dataType.Size() > 1 {
			tensor.Swap(dst, src, dataType.Size())
		} else {
			copy(dst, src)
		}
		return nil
	})
}

// next returns the next reply, to be released, or [io.EOF] after the last.
func (c *call) next() (*reply, error) {
	var response backend.Response
	var err error
	c.pass.client.BeginWait()
	if c.declared.Decoupled {
		response, err = c.sent.Next()
	} else {
		response, err = c.sent.Wait()
	}
	c.pass.client.EndWait()
	c.answered = time.Now()
	if c.stopPending(); err == io.EOF { //nolint:errorlint // the mark is never wrapped
		return nil, err
	} else if lost := c.checkRegions(); err != nil || lost != nil {
		response.Release()
		return nil, cmp.Or(lost, err)
	}
	c.timing = response.Timing()
	return c.newReply(response)
}

func (c *call) stopPending() {
	if c.pending {
		c.pending = false
		c.model.stats.pending.Add(-1)
	}
}

// checkRegions catches a truncation that the model or its stub has read zeros from, or faulted on.
func (c *call) checkRegions() error {
	for i := range c.inputs {
		if err := c.inputs[i].span.check(); err != nil {
			return about(c.inputs[i].Name, err)
		}
	}
	return nil
}

// end counts the call, cancels it if it is under way, and lets go of its model and regions.
func (c *call) end(err error) {
	c.sent.Cancel()
	c.stopPending()
	c.model.stats.record(c, fault.Code(err))
	c.model.release()
	for i := range c.inputs {
		c.inputs[i].span.release()
	}
	for i := range c.outputs {
		c.outputs[i].span.release()
	}
}

// infer runs a request to an ordinary model. encode takes the reply over.
func infer[T any](ctx context.Context, d *Door, r *request, arrived time.Time, encode func(*reply) (T, error)) (encoded T, err error) {
	c, err := d.begin(ctx, r, arrived)
	if err != nil {
		return encoded, err
	}
	answer, err := c.next()
	r.pass.shared.Release()
	if err == nil {
		encoded, err = encode(answer)
	}
	c.end(err)
	return encoded, err
}
