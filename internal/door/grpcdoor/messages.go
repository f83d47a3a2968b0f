package grpcdoor

import (
	"github.com/tensorduct/tensorduct/internal/door"
	pb "github.com/tensorduct/tensorduct/internal/tritonpb"
	"github.com/tensorduct/tensorduct/tensor"
)

const finalParam = "triton_final_response"

// request returns the door's form of the message. The request's payloads last until m is freed,
// which the request does once the payloads are read.
func (m *received) request() (*door.Request, error) {
	if m.err != nil {
		return nil, door.Invalid("the message is not a valid ModelInferRequest: %w", m.err)
	}
	in, raw := &m.message, m.raw
	r := &door.Request{Model: in.GetModelName(), Version: in.GetModelVersion(), ID: in.GetId(), Params: fromProto(in.GetParameters()), Pass: m.pass}
	for i, t := range in.GetInputs() {
		next := door.Input{Tensor: tensor.Tensor{Name: t.GetName(), Shape: t.GetShape()}, DataTypeName: t.GetDatatype(), Params: fromProto(t.GetParameters())}
		typed, inRegion := &m.contents[i], next.Params["shared_memory_region"] != nil
		switch hasTyped := !typed.empty(); {
		case hasTyped && len(m.raw) > 0:
			return nil, door.Invalid("tensor %.255q has contents, but the request has raw_input_contents; use one or the other", next.Name)
		case inRegion && !hasTyped:
		case len(m.raw) == 0:
			next.Payload = typed
		case len(raw) == 0:
			return nil, door.Invalid("tensor %.255q has no entry in raw_input_contents, which has %d", next.Name, len(m.raw))
		default:
			next.Payload, raw = raw[0], raw[1:]
		}
		r.Inputs = append(r.Inputs, next)
	}
	if len(raw) > 0 {
		return nil, door.Invalid("raw_input_contents has %d entries, for %d inputs that are not in shared memory", len(m.raw), len(m.raw)-len(raw))
	}
	for _, o := range in.GetOutputs() {
		r.Outputs = append(r.Outputs, door.Output{Name: o.GetName(), Params: fromProto(o.GetParameters())})
	}
	r.Finish = func() error {
		m.free()
		return nil
	}
	return r, nil
}

// fromProto leaves out a parameter with no value.
func fromProto(in map[string]*pb.InferParameter) door.Params {
	if len(in) == 0 {
		return nil
	}
	p := make(door.Params, len(in))
	for key, value := range in {
		switch v := value.GetParameterChoice().(type) {
		case *pb.InferParameter_BoolParam:
			p[key] = v.BoolParam
		case *pb.InferParameter_Int64Param:
			p[key] = v.Int64Param
		case *pb.InferParameter_Uint64Param:
			p[key] = v.Uint64Param
		case *pb.InferParameter_DoubleParam:
			p[key] = v.DoubleParam
		case *pb.InferParameter_StringParam:
			p[key] = v.StringParam
		}
	}
	return p
}
