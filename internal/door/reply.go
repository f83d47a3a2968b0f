package door

import (
	"fmt"
	"slices"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/internal/admission"
	"github.com/tensorduct/tensorduct/internal/door/regions"
	"github.com/tensorduct/tensorduct/shm"
	"github.com/tensorduct/tensorduct/tensor"
)

// Reply is one response, for either protocol to encode. The tensors are in this host's byte
// order and last until [Reply.Release]. Any goroutine may read them.
type Reply struct {
	Model, Version, ID string
	rawOrder           tensor.ByteOrder
	Tensors            []ReplyTensor
	Response           backend.Response

	door      *Door
	sizeBytes int              // of the outputs in shared memory
	copies    admission.Ticket // for the outputs in ordinary memory
}

// ReplyTensor is one output of a reply.
type ReplyTensor struct {
	tensor.Tensor
	Form     Form
	position int // among the requested outputs
}

// Form is how the client has asked for an output's data. gRPC sends raw bytes for both
// AsJSON and AsBinary.
type Form int

// The forms.
const (
	AsJSON   Form = iota
	AsBinary      // raw bytes, after the JSON
	InRegion      // the data has gone to the client's region, and the tensor has none
)

// Release ends the life of the reply's tensors. A second Release does nothing.
func (r *Reply) Release() {
	r.Response.Release()
	r.copies.Release()
	if r.sizeBytes > SmallBytes {
		r.door.largeReplies.Add(1)
		r.door.NoteLarge()
	}
	r.sizeBytes = 0
}

// Raw returns a tensor's bytes in the client's byte order. Call Raw once for a tensor, since
// the bytes may be swapped in place.
func (r *Reply) Raw(t *ReplyTensor) []byte { return t.ConvertOrder(r.rawOrder).Data }

// newReply takes the response over.
func (c *Call) newReply(response backend.Response) (*Reply, error) {
	r := &Reply{Model: c.model.name, Version: c.model.version, ID: c.ID, rawOrder: c.rawOrder, Response: response, door: c.door}
	r.copies = c.door.ordinary.Ticket(c.Pass.Client, c.model.name)
	for _, t := range response.Outputs() {
		out := ReplyTensor{Tensor: t, position: slices.IndexFunc(c.Outputs, func(o Output) bool { return o.Name == t.Name })}
		var asked Output
		if out.position >= 0 {
			asked = c.Outputs[out.position]
		}
		if err := c.shape(&out, asked); err != nil {
			r.Release()
			return nil, About(t.Name, err)
		}
		r.sizeBytes += len(t.Data)
		if len(out.Data) > SmallBytes && &out.Data[0] != &t.Data[0] {
			r.copies.Force(int64(len(out.Data)))
		}
		r.Tensors = append(r.Tensors, out)
	}
	c.model.replyBytes.Store(int64(r.sizeBytes))
	slices.SortStableFunc(r.Tensors, func(a, b ReplyTensor) int { return a.position - b.position })
	return r, nil
}

// shape does to an output what its parameters ask for.
func (c *Call) shape(t *ReplyTensor, asked Output) error {
	if asked.span.Held() {
		return c.moveToRegion(t, asked.span)
	}
	binary, stated := asked.Params["binary_data"].(bool)
	if !stated {
		binary = c.Params[BinaryOutputParam] == true
	}
	if binary {
		t.Form = AsBinary
	}
	var err error
	// The output may be an input in a region, which could fault while the reply is being sent.
	if t.ReadOnly && c.door.AllowClientShm {
		err = shm.Guard(func() error {
			t.Tensor = t.Clone()
			return t.Validate()
		})
	}
	if err == nil && asked.classes > 0 {
		t.Tensor, err = classify(t.Tensor, asked.classes, c.declared.Config.GetMaxBatchSize() > 0, c.declared.labels[t.Name])
	}
	return err
}

func (c *Call) moveToRegion(t *ReplyTensor, to regions.Span) error {
	if int64(len(t.Data)) > to.SizeBytes() {
		return fmt.Errorf("it has %d bytes, but its shared_memory_byte_size is %d", len(t.Data), to.SizeBytes())
	}
	if err := to.CopyFrom(t.Data, t.DataType, c.rawOrder); err != nil {
		return err
	}
	t.Form, t.Data = InRegion, nil
	return to.Check()
}
