package stub

import (
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/lease"
	"github.com/tensorduct/tensorduct/internal/pool"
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
	return lease.Elements[T](t), nil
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
	e, missingBytes, err := o.tensors.AddFixed(name, dataType, shape)
	if err != nil {
		return nil, wrongOutput(err)
	}
	if missingBytes > 0 {
		err = o.pool.Alloc((*lazyContext)(h.call), o.tensors, missingBytes)
	}
	return &e.Tensor, h.call.add(o, err)
}

// AllocBytes is [Call.Alloc] for a BYTES tensor, whose size, length prefixes
// included, must be stated.
func (h Call) AllocBytes(name string, sizeBytes int64, shape ...int64) (tensor.Tensor, error) {
	o, err := h.route(name, tensor.Bytes, shape)
	if err != nil {
		return tensor.Tensor{}, err
	}
	e, err := o.tensors.Declare(name, tensor.Bytes, tensor.NativeOrder, shape, sizeBytes)
	if err != nil {
		return tensor.Tensor{}, wrongOutput(err)
	}
	if err := h.call.add(o, o.pool.Alloc((*lazyContext)(h.call), o.tensors, int(sizeBytes))); err != nil {
		return tensor.Tensor{}, err
	}
	return e.Tensor, nil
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
	if _, err := o.tensors.Declare(name, t.DataType, t.Order, t.Shape, int64(pool.GatheredBytes(t.Data, more))); err != nil {
		return wrongOutput(err)
	}
	if c := h.call; o.tensors == &c.outputs.Tensors && (len(more) > 0 || !o.tensors.Refer(t.Data, &c.inputs.Tensors)) {
		err = o.pool.Copy((*lazyContext)(c), o.tensors, t.Data, more)
	}
	return h.call.add(o, err)
}

// Share adds a kept tensor as an output, by reference, whichever process made it. The
// caller gets it read-only, unless the response is its last holder when it is sent.
func (h Call) Share(name string, k *Kept) error {
	kept := (*lease.Kept)(k)
	dataType, shape := kept.Describe()
	o, err := h.route(name, dataType, shape)
	if err != nil {
		return err
	}
	return h.call.add(o, o.pool.Share((*lazyContext)(h.call), o.tensors, name, kept, &h.call.inputs.Tensors))
}

// output is where an output goes, and where its memory comes from.
type output struct {
	index   int
	tensors *lease.Tensors
	pool    *pool.Pool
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
	return output{index, &c.outputs.Tensors, c.peer.pool}, nil
}

// add counts the last of o's tensors as made, unless getting its memory failed.
func (c *call) add(o output, err error) error {
	if err != nil {
		return err
	}
	e := o.tensors.Last()
	e.Index = o.index
	c.made.Add(o.index)
	if len(e.Data) > pool.SmallBytes && o.tensors == &c.outputs.Tensors {
		c.unsentBytes += len(e.Data)
		c.server.unsentBytes.Add(int64(len(e.Data)))
	}
	return nil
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
