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
	"github.com/tensorduct/tensorduct/internal/tracing"
	"github.com/tensorduct/tensorduct/tensor"
)

// Call is a request on its way through a model, from [Door.Begin] until [Call.End].
// A Call is for one goroutine at a time.
type Call struct {
	*Request
	ctx      context.Context
	door     *Door
	model    *model
	declared *Declaration
	rawOrder tensor.ByteOrder
	sent     backend.Call

	arrived, submitted, firstAnswered, answered time.Time
	busy                                        time.Duration // of the model, if it was asked

	trace *tracing.Request // nil unless the request is traced
	hop   *tracing.Hop     // nil until a traced request is sent
}

// Begin validates a request and sends the request to its model. Unless Begin fails, the call
// needs [Call.End].
func (d *Door) Begin(ctx context.Context, r *Request, arrived time.Time) (*Call, error) {
	m, err := d.models.find(ctx, r.Model, r.Version)
	if err != nil {
		return nil, err
	}
	c := &Call{Request: r, ctx: ctx, door: d, model: m, rawOrder: d.RawOrder, arrived: arrived}
	c.beginTrace()
	c.declared, err = m.declaration(ctx)
	if err == nil {
		err = c.validate()
	}
	if err == nil {
		err = c.checkLate()
	}
	if err == nil {
		err = c.submit(ctx)
	}
	if err != nil {
		c.End(err)
		return nil, m.byItsName(err)
	}
	return c, nil
}

// Decoupled reports whether the model may give the call any number of replies.
func (c *Call) Decoupled() bool { return c.declared.Decoupled }

// ServedVersion returns the version of the model that the call went to.
func (c *Call) ServedVersion() string { return c.model.version }

func (c *Call) submit(ctx context.Context) error {
	handle, err := c.model.open(ctx)
	if err != nil {
		return err
	}
	if err := c.admitInputs(ctx); err != nil {
		return err
	}
	out := c.Pass.newRequest(handle)
	defer out.Release()
	if err := c.addExtras(out); err != nil {
		return Invalid("%w", err)
	}
	for i := range c.Inputs {
		if err := c.addInput(ctx, out, &c.Inputs[i]); err != nil {
			return err
		}
	}
	if c.Finish != nil {
		if err := c.Finish(); err != nil {
			return err
		}
	}
	c.Pass.DropBuffers()
	c.Pass.shared.Settle()
	if err := c.observe(out); err != nil {
		return Invalid("%w", err)
	}
	c.submitted = time.Now()
	c.sent, err = out.Submit(ctx)
	return err
}

func (c *Call) addExtras(out backend.Request) error {
	for i := range c.Outputs {
		out.Want(c.Outputs[i].Name)
	}
	for key, value := range c.Params {
		if key != byteOrderParam && key != EmptyFinalParam && key != BinaryOutputParam {
			if err := out.SetParam(key, value); err != nil {
				return err
			}
		}
	}
	if c.ID == "" {
		return nil
	}
	return out.SetID(c.ID)
}

// lends reports whether an input goes to the model by reference. An input that overlaps an
// output is copied, since the input would change while the outputs were written.
func (c *Call) lends(in *Input) bool {
	return in.span.Held() && !slices.ContainsFunc(c.Outputs, func(o Output) bool { return o.span.Overlaps(in.span) })
}

func (c *Call) addInput(ctx context.Context, out backend.Request, in *Input) error {
	if c.lends(in) {
		data, segment := in.span.ReadOnly()
		t := in.Tensor
		t.Data = data
		return out.Lend(ctx, t, segment)
	}
	t, err := c.alloc(ctx, out, in)
	if err != nil {
		return err
	}
	if in.span.Held() {
		err = in.span.CopyTo(t.Data, t.DataType, c.rawOrder)
	} else {
		err = in.Payload.Fill(t, c.rawOrder)
	}
	if err != nil {
		return About(t.Name, err)
	}
	return fault.With(codes.InvalidArgument, t.Validate())
}

// Next returns the next reply, to be released, or [io.EOF] after the last reply.
func (c *Call) Next() (*Reply, error) {
	var response backend.Response
	var err error
	c.Pass.Client.BeginWait()
	if c.declared.Decoupled {
		response, err = c.sent.Next()
	} else {
		response, err = c.sent.Wait()
	}
	c.Pass.Client.EndWait()
	c.answered = time.Now()
	if c.firstAnswered.IsZero() {
		c.firstAnswered = c.answered
	}
	if err == io.EOF { //nolint:errorlint // the mark is never wrapped
		return nil, err
	}
	if lost := c.checkRegions(); err != nil || lost != nil {
		response.Release()
		return nil, cmp.Or(lost, c.model.byItsName(err))
	}
	c.busy = response.Timing().Busy
	return c.newReply(response)
}

// checkRegions catches a truncation that the model or its stub has read zeros from, or faulted on.
func (c *Call) checkRegions() error {
	for i := range c.Inputs {
		if err := c.Inputs[i].span.Check(); err != nil {
			return About(c.Inputs[i].Name, err)
		}
	}
	return nil
}

// End counts the call, cancels the call if it is under way, and lets go of the call's model and regions.
func (c *Call) End(err error) {
	c.sent.Cancel()
	c.report(err)
	c.model.release()
	for i := range c.Inputs {
		c.Inputs[i].span.Release()
	}
	for i := range c.Outputs {
		c.Outputs[i].span.Release()
	}
}

// Infer runs a request to a model that is not decoupled. encode takes the reply over.
func Infer[T any](ctx context.Context, d *Door, r *Request, arrived time.Time, encode func(*Reply) (T, error)) (encoded T, err error) {
	c, err := d.Begin(ctx, r, arrived)
	if err != nil {
		return encoded, err
	}
	answer, err := c.Next()
	r.Pass.shared.Release()
	if err == nil {
		encoded, err = encode(answer)
	}
	c.End(err)
	return encoded, err
}
