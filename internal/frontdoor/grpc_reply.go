package frontdoor

import (
	"encoding/binary"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/tensorduct/tensorduct/internal/fault"
)

// leastLentBytes is the size from which an output is written from where it lies.
const leastLentBytes = 32 << 10

// encode returns a ModelInferResponse, or for a stream a ModelStreamInferResponse, to
// send. It takes the reply over.
func (c *client) encode(r *reply, streaming bool) (out mem.BufferSlice, err error) {
	message := r.proto(streaming)
	size, lent := proto.Size(message), 0
	copied := size
	for i := range r.tensors {
		length := len(r.tensors[i].Data)
		size, copied = size+1+protowire.SizeBytes(length), copied+1+binary.MaxVarintLen32
		if length >= leastLentBytes {
			lent++
		} else {
			copied += length
		}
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
	var pool *loan
	if lent == 0 || err != nil {
		defer r.release()
	} else {
		pool = c.lend(r, lent)
	}
	if err != nil {
		return nil, err
	}
	for i := range r.tensors {
		data := r.raw(&r.tensors[i])
		head = protowire.AppendVarint(protowire.AppendTag(head, rawOutputField, protowire.BytesType), uint64(len(data)))
		if len(data) < leastLentBytes {
			head = append(head, data...)
		} else {
			out, head = append(out, mem.SliceBuffer(head), mem.NewBuffer(&data, pool)), head[len(head):]
		}
	}
	if len(head) > 0 {
		out = append(out, mem.SliceBuffer(head))
	}
	return out, nil
}
