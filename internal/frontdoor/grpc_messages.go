package frontdoor

import (
	"encoding/binary"
	"fmt"
	"slices"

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
	r := &request{model: in.GetModelName(), version: in.GetModelVersion(), id: in.GetId(), params: fromProto(in.GetParameters())}
	for _, t := range in.GetInputs() {
		next := input{Tensor: tensor.Tensor{Name: t.GetName(), Shape: t.GetShape()}, datatype: t.GetDatatype(), params: fromProto(t.GetParameters())}
		typed, inRegion := contents{t.GetContents()}, next.params["shared_memory_region"] != nil
		switch hasTyped := typed.lengths() != [len(contentsFields)]int{}; {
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

// contents is a payload in typed fields. They are converted by value, so byte order
// does not come into it.
type contents struct{ *pb.InferTensorContents }

var contentsFields = [...]string{"bool", "int", "int64", "uint", "uint64", "fp32", "fp64", "bytes"}

var contentsFieldOf = map[tensor.DataType]string{
	tensor.Bool: "bool", tensor.Int8: "int", tensor.Int16: "int", tensor.Int32: "int", tensor.Int64: "int64",
	tensor.Uint8: "uint", tensor.Uint16: "uint", tensor.Uint32: "uint", tensor.Uint64: "uint64",
	tensor.FP32: "fp32", tensor.FP64: "fp64", tensor.Bytes: "bytes",
}

func (c contents) lengths() [len(contentsFields)]int {
	return [...]int{
		len(c.GetBoolContents()), len(c.GetIntContents()), len(c.GetInt64Contents()), len(c.GetUintContents()),
		len(c.GetUint64Contents()), len(c.GetFp32Contents()), len(c.GetFp64Contents()), len(c.GetBytesContents()),
	}
}

func (c contents) measure(t *tensor.Tensor) (size int64, err error) {
	right, count := slices.Index(contentsFields[:], contentsFieldOf[t.DataType]), 0
	for field, length := range c.lengths() {
		if count += length; length > 0 && right < 0 {
			return 0, fmt.Errorf("%s data goes in raw_input_contents, not %s_contents", t.DataType, contentsFields[field])
		} else if length > 0 && field != right {
			return 0, fmt.Errorf("%s data goes in %s_contents, not %s_contents", t.DataType, contentsFields[right], contentsFields[field])
		}
	}
	for _, element := range c.GetBytesContents() {
		size += 4 + int64(len(element))
	}
	return size + int64(count*t.DataType.Size()), checkCount(t, int64(count))
}

func (c contents) fill(t tensor.Tensor, _ tensor.ByteOrder) error {
	switch t.DataType {
	case tensor.Bool:
		copy(t.Data, tensor.FromSlice("", c.GetBoolContents()).Data)
	case tensor.FP32:
		copy(t.Data, tensor.FromSlice("", c.GetFp32Contents()).Data)
	case tensor.FP64:
		copy(t.Data, tensor.FromSlice("", c.GetFp64Contents()).Data)
	case tensor.Int8:
		return narrow[int8](t, c.GetIntContents())
	case tensor.Int16:
		return narrow[int16](t, c.GetIntContents())
	case tensor.Int32:
		return narrow[int32](t, c.GetIntContents())
	case tensor.Int64:
		return narrow[int64](t, c.GetInt64Contents())
	case tensor.Uint8:
		return narrow[uint8](t, c.GetUintContents())
	case tensor.Uint16:
		return narrow[uint16](t, c.GetUintContents())
	case tensor.Uint32:
		return narrow[uint32](t, c.GetUintContents())
	case tensor.Uint64:
		return narrow[uint64](t, c.GetUint64Contents())
	case tensor.Bytes:
		data := t.Data[:0]
		for _, element := range c.GetBytesContents() {
			data = append(binary.LittleEndian.AppendUint32(data, uint32(len(element))), element...)
		}
	}
	return nil
}

func narrow[To, From number](t tensor.Tensor, values []From) error {
	elements, err := tensor.View[To](t)
	for i := range elements {
		if elements[i] = To(values[i]); From(elements[i]) != values[i] {
			return errRange(i, fmt.Sprint(values[i]), t.DataType)
		}
	}
	return err
}

func errRange(index int, value string, dataType tensor.DataType) error {
	return fmt.Errorf("element %d is %.50s, which is out of range for %s", index, value, dataType)
}
