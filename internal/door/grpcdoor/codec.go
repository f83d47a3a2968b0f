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
// the names. The result is whether raw contents begin there too.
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
