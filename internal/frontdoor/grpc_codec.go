package frontdoor

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/tensorduct/tensorduct/internal/schema"
	pb "github.com/tensorduct/tensorduct/internal/tritonpb"
)

// Field numbers in inference_service.proto.
const (
	inputsField        = 5
	contentsField      = 5
	outputsField       = 6
	rawInputField      = 7
	rawOutputField     = 6
	inferResponseField = 2
)

// maxParsedBytes bounds a request apart from its tensors' data.
const maxParsedBytes = 1 << 20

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
	if m.limit != nil {
		m.limit.Stop()
	}
	data.Ref()
	m.arrived, m.data = time.Now(), data
	m.err = m.decode() // an error of ours would end a whole stream
	return nil
}

// received is a ModelInferRequest, until it is freed.
type received struct {
	arrived  time.Time
	data     mem.BufferSlice
	message  pb.ModelInferRequest // without its tensors' data
	contents []contents           // by input
	limit    *time.Timer          // on its arrival, if it has one
	raw      []rawPayload
	err      error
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
		delimited := protowire.Type(header[0]&7) == protowire.BytesType
		switch {
		case field == rawInputField && delimited:
			source := *in
			m.raw = append(m.raw, rawPayload{&source, int64(size)})
			in.skip(size)
		case field == inputsField && delimited:
			if rest, err = m.addInput(rest, in.copy(nil, size)); err != nil {
				return err
			}
		case size > maxParsedBytes:
			return errTooMuchToParse
		default:
			rest = in.copy(append(rest, header...), size)
		}
		if len(rest) > maxParsedBytes {
			return errTooMuchToParse
		}
	}
	return proto.Unmarshal(rest, &m.message)
}

var errTooMuchToParse = fmt.Errorf("its names, shapes and parameters take more than %d bytes", maxParsedBytes)

// addInput keeps an input's contents apart, and appends its other fields to rest.
func (m *received) addInput(rest, input []byte) ([]byte, error) {
	var typed contents
	var others []byte
	err := eachField(input, func(number protowire.Number, kind protowire.Type, whole, value []byte) error {
		if number == contentsField && kind == protowire.BytesType {
			return typed.add(value)
		} else if len(others)+len(whole) > maxParsedBytes {
			return errTooMuchToParse
		}
		others = append(others, whole...)
		return nil
	})
	m.contents = append(m.contents, typed)
	return protowire.AppendBytes(protowire.AppendTag(rest, inputsField, protowire.BytesType), others), err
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

// copy appends the next bytes, which must be there.
func (p *pieces) copy(to []byte, size int) []byte {
	to = slices.Grow(to, size)
	n, _ := p.Read(to[len(to):][:size])
	return to[:len(to)+n]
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
