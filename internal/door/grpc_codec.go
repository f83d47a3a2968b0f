package door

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
	idField            = 3 // after the model's name and version
	inputsField        = 5
	contentsField      = 5
	outputsField       = 6
	rawInputField      = 7
	rawOutputField     = 6
	inferResponseField = 2
)

// maxParsedBytes bounds a request apart from its tensors' data.
const maxParsedBytes = 1 << 20

// codec passes on a reply that is already encoded.
type codec struct{ encoding.CodecV2 }

func (c codec) Marshal(v any) (mem.BufferSlice, error) {
	if encoded, ok := v.(mem.BufferSlice); ok {
		return encoded, nil
	}
	return c.CodecV2.Marshal(v)
}

// received is a ModelInferRequest, whose tensors' data stay in the buffers that they arrived in.
type received struct {
	arrived  time.Time
	pass     *pass // nil if it was refused before it had one
	data     mem.BufferSlice
	message  pb.ModelInferRequest // without its tensors' data
	contents []contents           // by input
	raw      []rawPayload
	err      error
}

func (m *received) free() {
	m.data.Free()
	m.data = nil
}

// leave gives back all that the request holds.
func (m *received) leave() {
	m.free()
	if m.pass != nil {
		m.pass.leave()
	}
}

// peek reads the names from the start of a message, where every protobuf library writes
// them. It reports whether raw contents begin there too.
func (m *received) peek(head []byte) (isRaw bool) {
	for len(head) > 0 {
		number, _, _ := protowire.ConsumeTag(head)
		if number == rawInputField {
			return true
		}
		_, _, size := protowire.ConsumeField(head)
		if size < 0 {
			break
		}
		if number <= idField {
			_ = proto.UnmarshalOptions{Merge: true}.Unmarshal(head[:size], &m.message) // decode reports what is wrong
		}
		head = head[size:]
	}
	return false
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
			if rest, err = m.addInput(rest, in.view(size)); err != nil {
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

// view returns the next bytes, which must be there, with no copy if they lie in one buffer.
func (p *pieces) view(size int) []byte {
	if len(p.current) >= size {
		return p.take(size)
	}
	return p.copy(nil, size)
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
