package frontdoor

import (
	"fmt"
	"slices"

	"github.com/tensorduct/tensorduct/backend"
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
}

type replyTensor struct {
	tensor.Tensor
	position int  // among the requested outputs
	inRegion bool // its data has gone there
	binary   bool // HTTP is to send it raw
}

func (r *reply) release() { r.response.Release() }

// raw returns a tensor's bytes as the client expects them. Call it once.
func (r *reply) raw(t *replyTensor) []byte { return t.ConvertOrder(r.rawOrder).Data }

func (c *call) newReply(response backend.Response) (*reply, error) {
	r := &reply{model: c.model.name, version: c.model.version, id: c.id, rawOrder: c.rawOrder, response: response}
	for _, t := range response.Outputs() {
		out := replyTensor{Tensor: t, position: slices.IndexFunc(c.outputs, func(o output) bool { return o.name == t.Name })}
		var asked output
		if out.position >= 0 {
			asked = c.outputs[out.position]
		}
		if err := c.shape(&out, asked); err != nil {
			return nil, about(t.Name, err)
		}
		r.tensors = append(r.tensors, out)
	}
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
	// It may be an input in a region, which would fault in the transport's own goroutines.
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
