package grpcdoor

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/tensorduct/tensorduct/internal/door"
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

// received is a ModelInferRequest, whose tensors' data stay in the buffers that they arrived in.
type received struct {
	arrived  time.Time
	pass     *door.Pass // nil if the request was refused before admission
	data     [][]byte
	blocks   []*block             // that data lies in
	message  pb.ModelInferRequest // without the tensors' data
	contents []contents           // by input
	raw      []door.RawPayload
	arriving *arrivingContents // nil if the whole message has been read
	err      error
}

func (m *received) free() {
	for _, b := range m.blocks {
		blocks.Put(b)
	}
	m.data, m.blocks = nil, nil
}

// leave gives back all that the request holds.
func (m *received) leave() {
	m.free()
	if m.pass != nil {
		m.pass.Leave()
	}
}

// peek reads the names from the start of a message, where every protobuf library writes
// the names. The result is where raw contents begin, or -1 if that is not within the head.
func (m *received) peek(head []byte) (rawAt int) {
	for at := 0; at < len(head); {
		number, _, _ := protowire.ConsumeTag(head[at:])
		if number == rawInputField {
			return at
		}
		_, _, size := protowire.ConsumeField(head[at:])
		if size < 0 {
			break
		}
		if number <= idField {
			_ = proto.UnmarshalOptions{Merge: true}.Unmarshal(head[at:at+size], &m.message) // decode reports what is wrong
		}
		at += size
	}
	return -1
}

// lastField returns what has come of a field's value, if the field is bytes that end their
// message. begun is the field's start, and unreadBytes of the message follow begun.
func lastField(begun []byte, unreadBytes int) (value []byte, isLast bool) {
	_, kind, tagSize := protowire.ConsumeTag(begun)
	if kind != protowire.BytesType {
		return nil, false
	}
	length, lengthSize := protowire.ConsumeVarint(begun[tagSize:])
	if lengthSize < 0 {
		return nil, false
	}
	value = begun[tagSize+lengthSize:]
	return value, length == uint64(len(value)+unreadBytes)
}

func (m *received) decode() error {
	rest := make([]byte, 0, 256)
	var counts [rawInputField + 1]int
	for in := piecesOf(m.data); in.left > 0; {
		field, header, size, err := in.readField()
		if err != nil {
			return err
		}
		if field >= inputsField && field <= rawInputField {
			counts[field]++
			if counts[field] > schema.MaxTensors {
				return fmt.Errorf("it has more than %d inputs, outputs or raw contents", schema.MaxTensors)
			}
		}
		delimited := protowire.Type(header[0]&7) == protowire.BytesType
		switch {
		case field == rawInputField && delimited:
			source := *in
			m.raw = append(m.raw, door.RawPayload{Source: &source, SizeBytes: int64(size)})
			in.skip(size)
		case field == inputsField && delimited:
			rest, err = m.addInput(rest, in.view(size))
			if err != nil {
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
	others := make([]byte, 0, 256)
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
