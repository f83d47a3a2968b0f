package door

import (
	"encoding/binary"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/tensorduct/tensorduct/internal/fault"
)

// leastLargeBytes is the size from which a reply is sent in pieces, from where its outputs lie.
const leastLargeBytes = 32 << 10

// encodedReply is a message for [rpc.sendReply].
type encodedReply struct {
	parts mem.BufferSlice
	reply *reply // that the parts lie in, or nil if there is one part, which is a copy
}

// encode returns a ModelInferResponse, or for a stream a ModelStreamInferResponse. It takes the reply over.
func (r *reply) encode(streaming bool) (out encodedReply, err error) {
	message := r.proto(streaming)
	size := proto.Size(message)
	copied := size + len(r.tensors)*(1+binary.MaxVarintLen32)
	for i := range r.tensors {
		size += 1 + protowire.SizeBytes(len(r.tensors[i].Data))
	}
	large := size >= leastLargeBytes
	if !large {
		copied = size
	}
	head := make([]byte, 0, 1+binary.MaxVarintLen32+copied)
	if streaming {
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
		defer r.release()
	}
	if err != nil {
		return out, err
	}
	for i := range r.tensors {
		data := r.raw(&r.tensors[i])
		head = protowire.AppendVarint(protowire.AppendTag(head, rawOutputField, protowire.BytesType), uint64(len(data)))
		if large {
			out.parts, head = append(out.parts, mem.SliceBuffer(head), mem.SliceBuffer(data)), head[len(head):]
		} else {
			head = append(head, data...)
		}
	}
	out.parts = append(out.parts, mem.SliceBuffer(head))
	return out, nil
}
