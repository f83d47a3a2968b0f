package stub

import (
	"time"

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
// up, Alloc overdraws it, though it may first wait for the caller to release earlier
// replies. An output that was not requested gets memory that the caller never sees.
func Alloc[T tensor.Element](call Call, name string, shape ...int64) ([]T, error) {
	t, err := call.allocFixed(name, tensor.DataTypeOf[T](), shape)
	if err != nil {
		return nil, err
	}
	return link.Elements[T](t), nil
}

// Alloc is the function [Alloc] for a datatype that is known only at run time.
// The tensor is in this host's byte order.
func (h Call) Alloc(name string, dataType tensor.DataType, shape ...int64) (tensor.Tensor, error) {
	t, err := h.allocFixed(name, dataType, shape)
	if err != nil {
		return tensor.Tensor{}, err
	}
	return *t, nil
}

func (h Call) allocFixed(name string, dataType tensor.DataType, shape []int64) (*tensor.Tensor, error) {
	o, err := h.route(name, dataType, shape)
	if err != nil {
		return nil, err
	}
	t, size, err := o.message.DeclareFixed(name, dataType, shape)
	if err != nil {
		return nil, wrongOutput(err)
	}
	return t, h.call.add(o, o.message.Alloc((*lazyContext)(h.call), o.pool, size))
}

// AllocBytes is [Call.Alloc] for a BYTES tensor, whose size, length prefixes
// included, must be stated.
func (h Call) AllocBytes(name string, sizeBytes int64, shape ...int64) (tensor.Tensor, error) {
	o, err := h.route(name, tensor.Bytes, shape)
	if err != nil {
		return tensor.Tensor{}, err
	}
	t, err := o.message.Declare(name, tensor.Bytes, tensor.NativeOrder, shape, sizeBytes)
	if err != nil {
		return tensor.Tensor{}, wrongOutput(err)
	}
	if err := h.call.add(o, o.message.Alloc((*lazyContext)(h.call), o.pool, sizeBytes)); err != nil {
		return tensor.Tensor{}, err
	}
	return *t, nil
}

// SetOutput adds t as the output called name, in whichever byte order it has. Its
// data is t.Data followed by more, so it can be gathered from several buffers.
//
// If the output was not requested, it is dropped untouched. If it is an input, or
// a slice of one, it goes back by reference: do not write to it afterwards.
// Otherwise it is copied, once.
func (h Call) SetOutput(name string, t tensor.Tensor, more ...[]byte) error {
	o, err := h.route(name, t.DataType, t.Shape)
	if err != nil {
		return err
	}
	if _, err := o.message.Declare(name, t.DataType, t.Order, t.Shape, link.GatheredBytes(t.Data, more)); err != nil {
		return wrongOutput(err)
	}
	if c := h.call; o.message == &c.outputs && (len(more) > 0 || !o.message.Refer(t.Data, &c.inputs)) {
		err = o.message.Copy((*lazyContext)(c), o.pool, t.Data, more)
	}
	return h.call.add(o, err)
}

// Share adds a kept tensor as an output, by reference, whichever process made it. The
// caller gets it read-only, unless the response is its last holder when it is sent.
func (h Call) Share(name string, k *Kept) error {
	dataType, shape := link.Describe(k)
	o, err := h.route(name, dataType, shape)
	if err != nil {
		return err
	}
	return h.call.add(o, o.message.Share((*lazyContext)(h.call), o.pool, name, k, &h.call.inputs))
}

// output is where an output goes, and where its memory comes from.
type output struct {
	index   int
	message *link.Message
	pool    *link.Pool
}

// route checks an output against the model's declaration, and applies the
// requested-output list. Every output comes through here.
func (h Call) route(name string, dataType tensor.DataType, shape []int64) (output, error) {
	if !h.current() {
		return output{}, errCallEnded
	}
	c, list := h.call, &h.call.server.model.Outputs
	index, err := list.FindNew(&c.made, name)
	if err == nil && !c.server.lenientOutputs {
		err = list.Specs[index].Check(dataType, shape)
	}
	if err != nil {
		return output{}, wrongOutput(err)
	} else if !c.plan.Outputs.Has(index) {
		return output{index, &c.discarded, c.server.discards}, nil
	}
	return output{index, &c.outputs, c.peer.pool}, nil
}

// add counts the last tensor of o's message as made, unless getting its memory failed.
func (c *call) add(o output, err error) error {
	if err == nil {
		o.message.SetIndex(len(o.message.Tensors)-1, o.index)
		c.made.Add(o.index)
		if size := len(o.message.Tensors[len(o.message.Tensors)-1].Data); size > link.SmallBytes && o.message == &c.outputs {
			c.unsentBytes += size
			c.server.unsentBytes.Add(int64(size))
		}
	}
	return err
}

func wrongOutput(err error) error { return fault.New(codes.Internal, "wrong output: %w", err) }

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
// Send waits while the caller has 16 responses unread, or fewer if they overdraw the
// budget. It fails once the call is cancelled or its deadline has passed: return that error.
func (h Call) Send() error {
	if !h.current() {
		return errCallEnded
	}
	c := h.call
	if !c.server.model.Decoupled {
		return fault.New(codes.Internal, "model %q is not decoupled, so its handler cannot Send", c.server.model.Name)
	}
	large := c.unsentBytes > 0
	if err := c.sendResponse(); err != nil || !large {
		return err
	}
	return c.awaitReader()
}

func (c *call) sendResponse() error {
	defer c.resetResponse()
	if err := c.awaitCredit(); err != nil {
		return err
	}
	err := c.peer.link.Send(link.Header{Kind: link.KindReply, Flags: link.FlagResponse, ID: c.id}, &c.outputs, nil)
	if err != nil {
		c.server.mu.Lock()
		defer c.server.mu.Unlock()
		c.credit++ // the backend will never see this response to make up for it
	}
	return err
}

// awaitCredit takes the right to send one response.
func (c *call) awaitCredit() error {
	s := c.server
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.credit == 0 && !c.deadline.IsZero() { // a backend that is stopped sends no cancel
		defer time.AfterFunc(time.Until(c.deadline), c.credited.Signal).Stop()
	}
	for c.cause == nil {
		if c.expired() {
			return errExpired
		} else if c.credit > 0 {
			c.credit--
			return nil
		}
		s.mu.Unlock()
		c.credited.Wait(0)
		s.mu.Lock()
	}
	return c.cause
}
