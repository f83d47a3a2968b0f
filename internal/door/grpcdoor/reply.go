package grpcdoor

import (
	"encoding/binary"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/tensorduct/tensorduct/internal/door"
	"github.com/tensorduct/tensorduct/internal/fault"
	pb "github.com/tensorduct/tensorduct/internal/tritonpb"
)

// leastLargeBytes is the size from which a reply is sent in pieces, from where its outputs lie.
const leastLargeBytes = 32 << 10

// encodedReply is a message for [rpc.sendReply].
type encodedReply struct {
	parts [][]byte
	reply *door.Reply // that the parts lie in, or nil if the only part is a copy
}

// envelope is the type of message that carries a reply.
type envelope int

const (
	inferResponse  envelope = iota // ModelInferResponse
	streamResponse                 // ModelStreamInferResponse
)

// responseOf returns a reply without its raw contents.
func responseOf(r *door.Reply, kind envelope) *pb.ModelInferResponse {
	p := r.Response.Params()
	if kind == streamResponse {
		if p == nil {
			p = door.Params{}
		}
		p[finalParam] = r.Response.Final()
	}
	message := &pb.ModelInferResponse{ModelName: r.Model, ModelVersion: r.Version, Id: r.ID, Parameters: pb.Parameters(p)}
	for i := range r.Tensors {
		t := &r.Tensors[i]
		message.Outputs = append(message.Outputs, &pb.InferTensor{Name: t.Name, Datatype: t.DataType.String(), Shape: t.Shape})
	}
	return message
}

func encodeResponse(r *door.Reply) (encodedReply, error) { return encode(r, inferResponse) }

// encode takes the reply over.
func encode(r *door.Reply, kind envelope) (out encodedReply, err error) {
	message := responseOf(r, kind)
	size := proto.Size(message)
	copied := size + len(r.Tensors)*(1+binary.MaxVarintLen32)
	for i := range r.Tensors {
		size += 1 + protowire.SizeBytes(len(r.Tensors[i].Data))
	}
	large := size >= leastLargeBytes
	if !large {
		copied = size
	}
	head := make([]byte, 0, 1+binary.MaxVarintLen32+copied)
	if kind == streamResponse {
		head = protowire.AppendVarint(protowire.AppendTag(head, inferResponseField, protowire.BytesType), uint64(size))
	}
	if len(head)+size > maxMessageBytes {
		err = fault.New(codes.ResourceExhausted,
			"the reply has %d bytes, and a gRPC message holds %d; request its outputs in shared memory, or over HTTP", size, maxMessageBytes)
	} else {
		head, err = proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(head, message)
	}
	if large && err == nil {
		out.reply = r
	} else {
		defer r.Release()
	}
	if err != nil {
		return out, err
	}
	for i := range r.Tensors {
		data := r.Raw(&r.Tensors[i])
		head = protowire.AppendVarint(protowire.AppendTag(head, rawOutputField, protowire.BytesType), uint64(len(data)))
		if large {
			out.parts, head = append(out.parts, head, data), head[len(head):]
		} else {
			head = append(head, data...)
		}
	}
	out.parts = append(out.parts, head)
	return out, nil
}
