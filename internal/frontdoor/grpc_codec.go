package frontdoor

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/schema"
	pb "github.com/tensorduct/tensorduct/internal/tritonpb"
)

// Field numbers in inference_service.proto.
const (
	inputsField        = 5
	outputsField       = 6
	rawInputField      = 7
	rawOutputField     = 6
	inferResponseField = 2
)

const (
	// maxParsedBytes bounds a request apart from its raw contents. Typed contents take
	// several times their size once they are parsed.
	maxParsedBytes = 256 << 20
	// leastLentBytes is the size from which an output is written from where it lies.
	leastLentBytes = 32 << 10
)

// codec leaves the raw contents of inference messages where they are: in the
// transport's buffers, or in shared memory.
type codec struct{ encoding.CodecV2 }

func (c codec) Marshal(v any) (mem.BufferSlice, error) {
	if encoded, ok := v.(mem.BufferSlice); ok {
		return encoded, nil
	}
	return c.CodecV2.Marshal(v)
}

func (c codec) Unmarshal(data mem.BufferSlice, v any) error {
	m, ok := v.(*received)
	if !ok {
		return c.CodecV2.Unmarshal(data, v)
	}
	data.Ref()
	m.arrived, m.data = time.Now(), data
	m.err = m.decode() // an error of ours would end a whole stream
	return nil
}

// received is a ModelInferRequest, until it is freed.
type received struct {
	arrived time.Time
	data    mem.BufferSlice
	message pb.ModelInferRequest // without its raw contents
	raw     []rawPayload
	err     error
}

func (m *received) free() {
	m.data.Free()
	m.data = nil
}

func (m *received) decode() error {
	var rest []byte
	var counts [rawInputField + 1]int
	for in := (&pieces{rest: m.data, left: m.data.Len()}); in.left > 0; {
		field, header, size, err := in.readField()
		if err != nil {
			return err
		}
		if field >= inputsField && field <= rawInputField {
			if counts[field]++; counts[field] > schema.MaxTensors {
				return fmt.Errorf("it has more than %d inputs, outputs or raw contents", schema.MaxTensors)
			}
		}
		if field == rawInputField && protowire.Type(header[0]&7) == protowire.BytesType {
			source := *in
			m.raw = append(m.raw, rawPayload{&source, int64(size)})
			in.skip(size)
			continue
		} else if len(rest)+len(header)+size > maxParsedBytes {
			return fmt.Errorf("it has more than %d bytes apart from raw_input_contents; send large tensors there", maxParsedBytes)
		}
		rest = slices.Grow(append(rest, header...), size)
		n, _ := in.Read(rest[len(rest):][:size])
		rest = rest[:len(rest)+n]
	}
	return proto.Unmarshal(rest, &m.message)
}

// pieces reads a message from buffers that someone else holds. A copy of it reads on
// from the same place.
type pieces struct {
	current []byte
	rest    mem.BufferSlice
	left    int
	header  [2 * binary.MaxVarintLen64]byte
}

// take returns the next bytes: at most size, and none only at the end.
func (p *pieces) take(size int) (taken []byte) {
	for len(p.current) == 0 && len(p.rest) > 0 {
		p.current, p.rest = p.rest[0].ReadOnlyData(), p.rest[1:]
	}
	size = min(size, len(p.current))
	taken, p.current, p.left = p.current[:size], p.current[size:], p.left-size
	return taken
}

func (p *pieces) skip(size int) {
	for size > 0 {
		size -= len(p.take(size))
	}
}

func (p *pieces) Read(into []byte) (n int, err error) {
	for n < len(into) {
		if p.left == 0 {
			return n, io.EOF
		}
		n += copy(into[n:], p.take(len(into)-n))
	}
	return n, nil
}

func (p *pieces) ReadByte() (byte, error) {
	if p.left == 0 {
		return 0, io.ErrUnexpectedEOF
	}
	return p.take(1)[0], nil
}

// readField reads a field's tag and any varint after it, and returns those encoded,
// with the size of what follows them.
func (p *pieces) readField() (field protowire.Number, header []byte, size int, err error) {
	tag, err := binary.ReadUvarint(p)
	field, kind := protowire.DecodeTag(tag)
	header = binary.AppendUvarint(p.header[:0], tag)
	var length uint64
	switch {
	case err != nil:
	case kind == protowire.VarintType || kind == protowire.BytesType:
		length, err = binary.ReadUvarint(p)
		if header = binary.AppendUvarint(header, length); kind == protowire.VarintType {
			length = 0
		}
	case kind == protowire.Fixed32Type:
		length = 4
	case kind == protowire.Fixed64Type:
		length = 8
	default:
		err = fmt.Errorf("field %d has wire type %d", field, kind)
	}
	if err == nil && length > uint64(p.left) {
		err = errors.New("it ends within a field")
	}
	return field, header, int(length), err
}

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
