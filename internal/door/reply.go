package door

import (
	"fmt"
	"slices"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/internal/admission"
	"github.com/tensorduct/tensorduct/shm"
	"github.com/tensorduct/tensorduct/tensor"
)

// reply is one response, for either door to encode. Its tensors, in this host's byte
// order, last until release, and any goroutine may read them.
type reply struct {
	model, version, id string
	rawOrder           tensor.ByteOrder
	tensors            []replyTensor
	response           backend.Response

	door      *Door
	sizeBytes int              // of the outputs in shared memory
	copies    admission.Ticket // for those in ordinary memory
}

type replyTensor struct {
	tensor.Tensor
	position int  // among the requested outputs
	inRegion bool // its data has gone there
	binary   bool // HTTP is to send it raw
}

// release does nothing the second time.
func (r *reply) release() {
	r.response.Release()
	r.copies.Release()
	if r.sizeBytes > smallBytes {
		r.door.largeReplies.Add(1)
		r.door.noteLarge()
	}
	r.sizeBytes = 0
}

// raw returns a tensor's bytes as the client expects them. Call it once.
func (r *reply) raw(t *replyTensor) []byte { return t.ConvertOrder(r.rawOrder).Data }

// newReply takes the response over.
func (c *call) newReply(response backend.Response) (*reply, error) {
	r := &reply{model: c.model.name, version: c.model.version, id: c.id, rawOrder: c.rawOrder, response: response, door: c.door}
	r.copies = c.door.ordinary.Ticket(c.pass.client, c.model.name)
	for _, t := range response.Outputs() {
		out := replyTensor{Tensor: t, position: slices.IndexFunc(c.outputs, func(o output) bool { return o.name == t.Name })}
		var asked output
		if out.position >= 0 {
			asked = c.outputs[out.position]
		}
		if err := c.shape(&out, asked); err != nil {
			r.release()
			return nil, about(t.Name, err)
		}
		r.sizeBytes += len(t.Data)
		if len(out.Data) > smallBytes && &out.Data[0] != &t.Data[0] {
			r.copies.Force(int64(len(out.Data)))
		}
		r.tensors = append(r.tensors, out)
	}
	c.model.replyBytes.Store(int64(r.sizeBytes))
	slices.SortStableFunc(r.tensors, func(a, b replyTensor) int { return a.position - b.position })
	return r, nil
}

// shape does to an output what its parameters ask for.
func (c *call) shape(t *replyTensor, asked output) (err error) {
	if to := asked.span; to.region != nil {
		if int64(len(t.Data)) > to.sizeBytes {
			return fmt.Errorf("it has %d bytes, but its shared_memory_byte_size is %d", len(t.Data), to.sizeBytes)
		} else if err := transfer(to.in(to.region.writable)[:len(t.Data)], t.Data, t.DataType, c.rawOrder); err != nil {
			return err
		}
		t.inRegion, t.Data = true, nil
		return to.check()
	}
	binary, stated := asked.params["binary_data"].(bool)
	if t.binary = binary; !stated {
		t.binary = c.params[binaryOutputParam] == true
	}
	// It may be an input in a region, which could fault while it is being sent.
	if t.ReadOnly && c.door.AllowClientShm {
		err = shm.Guard(func() error {
			t.Tensor = t.Clone()
			return t.Validate()
		})
	}
	if err == nil && asked.classes > 0 {
		t.Tensor, err = classify(t.Tensor, asked.classes, c.declared.config.GetMaxBatchSize() > 0, c.declared.labels[t.Name])
	}
	return err
}
