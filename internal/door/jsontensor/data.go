package jsontensor

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/tensorduct/tensorduct/internal/door"
	"github.com/tensorduct/tensorduct/tensor"
)

// jsonData is a payload of flat or nested JSON, whose syntax has been checked.
type jsonData struct {
	text  []byte
	count int64
}

// each explains the error that read returns for an element.
func (d jsonData) each(dataType tensor.DataType, read func(i int, token []byte) error) error {
	s, i := scanner{text: d.text}, -1
	return s.flatten(func(token []byte) error {
		i++
		switch err := read(i, token); {
		case err == nil:
			return nil
		case errors.Is(err, strconv.ErrRange):
			return door.OutOfRange(i, string(token), dataType)
		case errors.Is(err, strconv.ErrSyntax):
			return fmt.Errorf("element %d is %.50s, which is no %s value", i, token, dataType)
		default:
			return fmt.Errorf("element %d: %w; send bytes that are not UTF-8 with binary_data_size", i, err)
		}
	})
}

func unquote(into, token []byte) ([]byte, error) {
	if token[0] != '"' {
		return nil, strconv.ErrSyntax
	}
	return jsontext.AppendUnquote(into, token)
}

func (d jsonData) Measure(t *tensor.Tensor) (size int64, err error) {
	if err := door.CheckCount(t, d.count); err != nil || t.DataType != tensor.Bytes {
		return d.count * int64(t.DataType.Size()), err
	}
	var element []byte
	err = d.each(t.DataType, func(_ int, token []byte) (err error) {
		element, err = unquote(element[:0], token)
		size += 4 + int64(len(element))
		return err
	})
	return size, err
}

func (d jsonData) Fill(t tensor.Tensor, _ tensor.ByteOrder) error {
	if t.DataType != tensor.Bytes {
		return jsonForms[t.DataType].parse(d, t)
	}
	data, element := t.Data[:0], []byte(nil)
	return d.each(t.DataType, func(_ int, token []byte) (err error) {
		element, err = unquote(element[:0], token)
		data = append(binary.LittleEndian.AppendUint32(data, uint32(len(element))), element...)
		return err
	})
}

// drainFunc is given the text so far, between the slabs of a large tensor, and returns what to append to.
type drainFunc func(text []byte) ([]byte, error)

func keepAll(text []byte) ([]byte, error) { return text, nil }

func drainTo(to io.Writer) drainFunc {
	return func(text []byte) ([]byte, error) {
		_, err := to.Write(text)
		return text[:0], err
	}
}

// slabBytes of a tensor are turned into text at a time. Every element's size divides a slab.
const slabBytes = 16 << 10

// appendData writes a tensor's elements as a flat array. The tensor must have passed [checkText].
func appendData(out []byte, t tensor.Tensor, drain drainFunc) (_ []byte, err error) {
	out, err = appendElements(append(out, '['), t, drain)
	if err != nil {
		return nil, err
	}
	return closeList(out, ']'), nil
}

// appendElements leaves a comma after each element. The last comma is never drained.
func appendElements(out []byte, t tensor.Tensor, drain drainFunc) (_ []byte, err error) {
	if t.DataType == tensor.Bytes {
		return appendTexts(out, t, drain)
	}
	for slab := range slices.Chunk(t.Data, slabBytes) {
		out, err = drain(out)
		if err != nil {
			return nil, err
		}
		part := tensor.Tensor{DataType: t.DataType, Order: t.Order, Shape: tensor.Shape{int64(len(slab) / t.DataType.Size())}, Data: slab}
		out, err = jsonForms[t.DataType].format(out, part)
		if err != nil {
			return nil, err
		}
	}
	return out, nil
}

func appendTexts(out []byte, t tensor.Tensor, drain drainFunc) (_ []byte, err error) {
	var quoted []byte
	for element := range elementsOf(t) {
		out = append(out, '"')
		for {
			end := min(len(element), slabBytes)
			for end < len(element) && !utf8.RuneStart(element[end]) {
				end++
			}
			quoted, _ = jsontext.AppendQuote(quoted[:0], element[:end])
			out, element = append(out, quoted[1:len(quoted)-1]...), element[end:]
			if len(out) >= slabBytes {
				out, err = drain(out)
				if err != nil {
					return nil, err
				}
			}
			if len(element) == 0 {
				break
			}
		}
		out = append(out, `",`...)
	}
	return out, nil
}

// checkText refuses BYTES elements that JSON cannot hold.
func checkText(t tensor.Tensor) error {
	if t.DataType != tensor.Bytes {
		return nil
	}
	i := 0
	for element := range elementsOf(t) {
		if !utf8.Valid(element) {
			return fmt.Errorf("element %d is not UTF-8, so JSON cannot hold it; request it with the parameter binary_data", i)
		}
		i++
	}
	return nil
}

// elementsOf ranges over a validated BYTES tensor. A list of the elements could take six times the tensor's size.
func elementsOf(t tensor.Tensor) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for rest := t.Data; len(rest) >= 4; {
			end := min(4+int(binary.LittleEndian.Uint32(rest)), len(rest))
			if !yield(rest[4:end]) {
				return
			}
			rest = rest[end:]
		}
	}
}

// closeList puts an end in place of the comma after the last item.
func closeList(out []byte, end byte) []byte { return append(bytes.TrimSuffix(out, []byte{','}), end) }
