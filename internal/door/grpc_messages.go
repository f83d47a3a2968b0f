package door

import (
	pb "github.com/tensorduct/tensorduct/internal/tritonpb"
	"github.com/tensorduct/tensorduct/tensor"
)

const finalParam = "triton_final_response"

// request returns one that lasts until m is freed, which it does once the payloads are read.
func (m *received) request() (*request, error) {
	if m.err != nil {
		return nil, invalid("the message is not a valid ModelInferRequest: %w", m.err)
	}
	in, raw := &m.message, m.raw
	r := &request{model: in.GetModelName(), version: in.GetModelVersion(), id: in.GetId(), params: fromProto(in.GetParameters()), pass: m.pass}
	for i, t := range in.GetInputs() {
		next := input{Tensor: tensor.Tensor{Name: t.GetName(), Shape: t.GetShape()}, datatype: t.GetDatatype(), params: fromProto(t.GetParameters())}
		typed, inRegion := &m.contents[i], next.params["shared_memory_region"] != nil
		switch hasTyped := !typed.empty(); {
		case hasTyped && len(m.raw) > 0:
			return nil, invalid("tensor %.255q has contents, but the request has raw_input_contents; use one or the other", next.Name)
		case inRegion && !hasTyped:
		case len(m.raw) == 0:
			next.payload = typed
		case len(raw) == 0:
			return nil, invalid("tensor %.255q has no entry in raw_input_contents, which has %d", next.Name, len(m.raw))
		default:
			next.payload, raw = raw[0], raw[1:]
		}
		r.inputs = append(r.inputs, next)
	}
	if len(raw) > 0 {
		return nil, invalid("raw_input_contents has %d entries, for %d inputs that are not in shared memory", len(m.raw), len(m.raw)-len(raw))
	}
	for _, o := range in.GetOutputs() {
		r.outputs = append(r.outputs, output{name: o.GetName(), params: fromProto(o.GetParameters())})
	}
	r.finish = func() error {
		m.free()
		return nil
	}
	return r, nil
}

// fromProto leaves out a parameter with no value.
func fromProto(in map[string]*pb.InferParameter) params {
	if len(in) == 0 {
		return nil
	}
	p := make(params, len(in))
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

// proto returns the reply without its raw contents.
func (r *reply) proto(streaming bool) *pb.ModelInferResponse {
	p := r.response.Params()
	if streaming {
		if p == nil {
			p = params{}
		}
		p[finalParam] = r.response.Final()
	}
	message := &pb.ModelInferResponse{ModelName: r.model, ModelVersion: r.version, Id: r.id, Parameters: pb.Parameters(p)}
	for i := range r.tensors {
		t := &r.tensors[i]
		message.Outputs = append(message.Outputs, &pb.InferTensor{Name: t.Name, Datatype: t.DataType.String(), Shape: t.Shape})
	}
	return message
}
