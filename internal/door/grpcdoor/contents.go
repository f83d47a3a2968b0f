package grpcdoor

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/tensorduct/tensorduct/internal/door"
	"github.com/tensorduct/tensorduct/tensor"
)

// contents is an InferTensorContents, still encoded: the library's parsed form would take up to
// forty times the size. The elements are converted by value, so byte order does not matter.
type contents struct {
	encoded    []byte
	counts     [len(contentsFields)]int
	bytesTotal int64 // of the BYTES elements
}

// contentsFields are in the order of their numbers, from 1.
var contentsFields = [...]struct {
	name      string
	kind      protowire.Type
	dataTypes []tensor.DataType
}{
	{"bool", protowire.VarintType, []tensor.DataType{tensor.Bool}},
	{"int", protowire.VarintType, []tensor.DataType{tensor.Int8, tensor.Int16, tensor.Int32}},
	{"int64", protowire.VarintType, []tensor.DataType{tensor.Int64}},
	{"uint", protowire.VarintType, []tensor.DataType{tensor.Uint8, tensor.Uint16, tensor.Uint32}},
	{"uint64", protowire.VarintType, []tensor.DataType{tensor.Uint64}},
	{"fp32", protowire.Fixed32Type, []tensor.DataType{tensor.FP32}},
	{"fp64", protowire.Fixed64Type, []tensor.DataType{tensor.FP64}},
	{"bytes", protowire.BytesType, []tensor.DataType{tensor.Bytes}},
}

// eachField visits a message's fields. value is what follows the tag, less any length.
func eachField(message []byte, visit func(number protowire.Number, kind protowire.Type, whole, value []byte) error) error {
	for len(message) > 0 {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return protowire.ParseError(size)
		} else if number > protowire.MaxValidNumber {
			return fmt.Errorf("%d is no field's number", number)
		}
		_, _, tagSize := protowire.ConsumeTag(message)
		value := message[tagSize:size]
		if kind == protowire.BytesType {
			value, _ = protowire.ConsumeBytes(value)
		}
		if err := visit(number, kind, message[:size], value); err != nil {
			return err
		}
		message = message[size:]
	}
	return nil
}

// eachElement visits the elements, packed or not: a number's bits, or a BYTES element.
func eachElement(encoded []byte, visit func(field int, bits uint64, element []byte) error) error {
	return eachField(encoded, func(number protowire.Number, kind protowire.Type, _, value []byte) (err error) {
		field := int(number) - 1
		if field >= len(contentsFields) || kind != contentsFields[field].kind && kind != protowire.BytesType {
			return nil // unknown
		}
		kind = contentsFields[field].kind
		if kind == protowire.BytesType {
			return visit(field, 0, value)
		}
		for len(value) > 0 && err == nil {
			var bits uint64
			var size int
			switch kind {
			case protowire.VarintType:
				bits, size = protowire.ConsumeVarint(value)
			case protowire.Fixed64Type:
				bits, size = protowire.ConsumeFixed64(value)
			default:
				narrow, n := protowire.ConsumeFixed32(value)
				bits, size = uint64(narrow), n
			}
			if size < 0 {
				return protowire.ParseError(size)
			}
			value, err = value[size:], visit(field, bits, nil)
		}
		return err
	})
}

// add checks and counts one more part of the contents.
func (c *contents) add(encoded []byte) error {
	if c.encoded == nil {
		c.encoded = slices.Clip(encoded)
	} else {
		c.encoded = append(c.encoded, encoded...)
	}
	return eachElement(encoded, func(field int, _ uint64, element []byte) error {
		c.counts[field]++
		c.bytesTotal += int64(len(element))
		return nil
	})
}

func (c *contents) empty() bool { return c.counts == [len(contentsFields)]int{} }

func (c *contents) Measure(t *tensor.Tensor) (size int64, err error) {
	right, count := "raw_input", 0
	for _, field := range contentsFields {
		if slices.Contains(field.dataTypes, t.DataType) {
			right = field.name
		}
	}
	for i, field := range contentsFields {
		count += c.counts[i]
		if c.counts[i] > 0 && field.name != right {
			return 0, fmt.Errorf("%s data goes in %s_contents, not %s_contents", t.DataType, right, field.name)
		}
	}
	return c.bytesTotal + int64(count*cmp.Or(t.DataType.Size(), 4)), door.CheckCount(t, int64(count))
}

func (c *contents) Fill(t tensor.Tensor, _ tensor.ByteOrder) error {
	data, width, native := t.Data[:0], t.DataType.Size(), binary.NativeEndian
	return eachElement(c.encoded, func(_ int, bits uint64, element []byte) error {
		switch t.DataType {
		case tensor.Bytes:
			data = append(binary.LittleEndian.AppendUint32(data, uint32(len(element))), element...)
			return nil
		case tensor.Bool:
			bits = min(bits, 1)
		case tensor.Int8, tensor.Int16:
			if value := int32(bits); value>>(8*width-1) != value>>31 {
				return door.OutOfRange(len(data)/width, fmt.Sprint(value), t.DataType)
			}
		case tensor.Uint8, tensor.Uint16:
			if value := uint32(bits); value>>(8*width) != 0 {
				return door.OutOfRange(len(data)/width, fmt.Sprint(value), t.DataType)
			}
		}
		switch width {
		case 1:
			data = append(data, byte(bits))
		case 2:
			data = native.AppendUint16(data, uint16(bits))
		case 4:
			data = native.AppendUint32(data, uint32(bits))
		default:
			data = native.AppendUint64(data, bits)
		}
		return nil
	})
}
