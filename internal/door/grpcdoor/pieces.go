package grpcdoor

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// pieces reads a message from buffers that someone else holds. A copy of the struct reads on
// from the same place.
type pieces struct {
	current []byte
	rest    [][]byte
	left    int
	header  [2 * binary.MaxVarintLen64]byte
}

func piecesOf(parts [][]byte) *pieces {
	p := &pieces{rest: parts}
	for _, part := range parts {
		p.left += len(part)
	}
	return p
}

// take returns the next bytes: at most size, and none only at the end.
func (p *pieces) take(size int) (taken []byte) {
	for len(p.current) == 0 && len(p.rest) > 0 {
		p.current, p.rest = p.rest[0], p.rest[1:]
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

// readField reads a field's tag and any varint after the tag. The header is those two, encoded,
// and size is the length of what follows the header.
func (p *pieces) readField() (field protowire.Number, header []byte, size int, err error) {
	tag, err := binary.ReadUvarint(p)
	field, kind := protowire.DecodeTag(tag)
	header = binary.AppendUvarint(p.header[:0], tag)
	var length uint64
	switch {
	case err != nil:
	case kind == protowire.VarintType || kind == protowire.BytesType:
		length, err = binary.ReadUvarint(p)
		header = binary.AppendUvarint(header, length)
		if kind == protowire.VarintType {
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
