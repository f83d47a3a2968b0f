package stub

import (
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/link"
	"github.com/tensorduct/tensorduct/tensor"
)

// Wants reports whether the caller requested an output.
func (h Call) Wants(name string) bool {
	if !h.current() {
		return false
	}
	index, ok := h.call.server.model.Outputs.Find(name)
	return ok && h.call.plan.Outputs.Has(index)
}

// Alloc adds an output and returns its memory, in shared memory, for you to fill.
// That memory may hold old bytes. No shape makes a scalar. If the budget is used
// up, Alloc waits for room. An output that was not requested gets memory that the
// caller never sees.
func Alloc[T tensor.Element](call Call, name string, shape ...int64) ([]T, error) {
	t, err := call.Alloc(name, tensor.DataTypeOf[T](), shape...)
	if err != nil {
		return nil, err
	}
	return tensor.View[T](t)
}

// Alloc is the function [Alloc] for a datatype that is known only at run time.
// The tensor is in this host's byte order.
func (h Call) Alloc(name string, dataType tensor.DataType, shape ...int64) (tensor.Tensor, error) {
	size, err := tensor.Shape(shape).SizeBytes(dataType)
	if err != nil {
		return tensor.Tensor{}, fault.New(codes.Internal, "wrong output: tensor %q: %w", name, err)
	}
	return h.alloc(name, dataType, shape, size)
}

// AllocBytes is [Call.Alloc] for a BYTES tensor, whose size, length prefixes
// included, must be stated.
func (h Call) AllocBytes(name string, sizeBytes int64, shape ...int64) (tensor.Tensor, error) {
	return h.alloc(name, tensor.Bytes, shape, sizeBytes)
}

func (h Call) alloc(name string, dataType tensor.DataType, shape []int64, sizeBytes int64) (tensor.Tensor, error) {
	o, err := h.declare(name, dataType, tensor.NativeOrder, shape, sizeBytes)
	if err == nil {
		err = o.message.Alloc((*lazyContext)(h.call), o.pool, sizeBytes)
	}
	if err != nil {
		return tensor.Tensor{}, err
	}
	h.call.made.Add(o.index)
	return *o.tensor, nil
}

// SetOutput adds t as the output called name, in whichever byte order it has. Its
// data is t.Data followed by more, so it can be gathered from several buffers.
//
// If the output was not requested, it is dropped untouched. If it is an input, or
// a slice of one, it goes back by reference: do not write to it afterwards.
// Otherwise it is copied, once.
func (h Call) SetOutput(name string, t tensor.Tensor, more ...[]byte) error {
	o, err := h.declare(name, t.DataType, t.Order, t.Shape, link.GatheredBytes(t.Data, more))
	if err != nil {
		return err
	}
	c := h.call
	if o.message == &c.discarded {
		o.message.Pop()
	} else if len(more) > 0 || !o.message.Refer(t.Data, &c.inputs) {
		if err := o.message.Copy((*lazyContext)(c), o.pool, t.Data, more); err != nil {
			return err
		}
	}
	c.made.Add(o.index)
	return nil
}

// output is a tensor that was declared, and where its memory is to come from.
type output struct {
	tensor  *tensor.Tensor
	index   int
	message *link.Message
	pool    *link.Pool
}

// declare checks an output against the model's declaration, and applies the
// requested-output list. Every output comes through here.
func (h Call) declare(name string, dataType tensor.DataType, order tensor.ByteOrder, shape []int64, sizeBytes int64) (output, error) {
	if !h.current() {
		return output{}, errCallEnded
	}
	c, list, made := h.call, &h.call.server.model.Outputs, h.call.made
	o := output{message: &c.outputs, pool: c.peer.pool}
	var err error
	if o.index, err = list.Pick(&made, name); err == nil {
		if !c.plan.Outputs.Has(o.index) {
			o.message, o.pool = &c.discarded, c.server.discards
		}
		o.tensor, err = o.message.Declare(name, dataType, order, shape, sizeBytes)
	}
	if err == nil {
		o.message.SetIndex(len(o.message.Tensors)-1, o.index)
		if err = list.Specs[o.index].Check(*o.tensor); err == nil {
			return o, nil
		}
		o.message.Pop()
	}
	return output{}, fault.New(codes.Internal, "wrong output: %w", err)
}

// SetParam sets a parameter of the response to a bool, an integer, a float or a
// string. A response's parameters may take 64 KiB.
func (h Call) SetParam(key string, value any) error {
	if !h.current() {
		return errCallEnded
	}
	return h.call.outputs.SetParam(key, value)
}

// Send is for decoupled models. It sends the outputs and parameters made since the
// last Send as one response; their memory is then the caller's. Returning from the
// handler sends the final mark, after a last response if anything is unsent.
//
// Send waits while the caller has 16 responses unread. It fails once the call is
// cancelled or its deadline has passed: return that error.
func (h Call) Send() error {
	if !h.current() {
		return errCallEnded
	}
	c := h.call
	if !c.server.model.Decoupled {
		return fault.New(codes.Internal, "model %q is not decoupled, so its handler cannot Send", c.server.model.Name)
	}
	defer c.resetResponse()
	if err := c.awaitCredit(); err != nil {
		return err
	}
	return c.peer.link.Send(link.Header{Kind: link.KindReply, Flags: link.FlagResponse, ID: c.id}, &c.outputs, nil)
}

// awaitCredit takes the right to send one response.
func (c *call) awaitCredit() error {
	if c.expired() {
		return errExpired
	}
	s := c.server
	s.mu.Lock()
	defer s.mu.Unlock()
	for c.credit == 0 && c.cause == nil {
		s.mu.Unlock()
		c.credited.Wait()
		s.mu.Lock()
	}
	if c.cause == nil {
		c.credit--
	}
	return c.cause
}
