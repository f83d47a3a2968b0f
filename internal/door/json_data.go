package door

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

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
			return errRange(i, string(token), dataType)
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

func (d jsonData) measure(t *tensor.Tensor) (size int64, err error) {
	if err := checkCount(t, d.count); err != nil || t.DataType != tensor.Bytes {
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

func (d jsonData) fill(t tensor.Tensor, _ tensor.ByteOrder) error {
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

// slabBytes of a tensor are turned into text at a time. Every element's size divides it.
const slabBytes = 16 << 10

// appendData writes a tensor's elements as a flat array. It has passed [checkText].
func appendData(out []byte, t tensor.Tensor, drain drainFunc) (_ []byte, err error) {
	out = append(out, '[')
	if t.DataType == tensor.Bytes {
		return appendTexts(out, t, drain)
	}
	for slab := range slices.Chunk(t.Data, slabBytes) {
		if out, err = drain(out); err != nil {
			return nil, err
		}
		part := tensor.Tensor{DataType: t.DataType, Order: t.Order, Shape: tensor.Shape{int64(len(slab) / t.DataType.Size())}, Data: slab}
		if out, err = jsonForms[t.DataType].format(out, part); err != nil {
			return nil, err
		}
	}
	return closeList(out, ']'), nil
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
				if out, err = drain(out); err != nil {
					return nil, err
				}
			}
			if len(element) == 0 {
				break
			}
		}
		out = append(out, `",`...)
	}
	return closeList(out, ']'), nil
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

// elementsOf ranges over a validated BYTES tensor. A list of its elements could take six times its size.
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

// jsonForm converts the elements of one fixed-size datatype.
type jsonForm struct {
	parse  func(jsonData, tensor.Tensor) error
	format func([]byte, tensor.Tensor) ([]byte, error)
}

var jsonForms = map[tensor.DataType]jsonForm{
	tensor.Bool: form(parseBool, strconv.AppendBool),
	tensor.Int8: signed[int8](), tensor.Int16: signed[int16](), tensor.Int32: signed[int32](), tensor.Int64: signed[int64](),
	tensor.Uint8: unsigned[uint8](), tensor.Uint16: unsigned[uint16](), tensor.Uint32: unsigned[uint32](), tensor.Uint64: unsigned[uint64](),
	tensor.FP16: half(tensor.NewFloat16), tensor.BF16: half(tensor.NewBFloat16),
	tensor.FP32: float[float32](32), tensor.FP64: float[float64](64),
}

func form[T tensor.Element](parse func(token []byte) (T, error), format func([]byte, T) []byte) jsonForm {
	return jsonForm{
		parse: func(d jsonData, t tensor.Tensor) error {
			elements, err := tensor.View[T](t)
			if err != nil {
				return err
			}
			return d.each(t.DataType, func(i int, token []byte) (err error) {
				elements[i], err = parse(token)
				return err
			})
		},
		format: func(out []byte, t tensor.Tensor) ([]byte, error) {
			elements, err := tensor.View[T](t)
			for _, element := range elements {
				out = append(format(out, element), ',')
			}
			return out, err
		},
	}
}

func parseBool(token []byte) (bool, error) {
	if token[0] != 't' && token[0] != 'f' {
		return false, strconv.ErrSyntax
	}
	return token[0] == 't', nil
}

func signed[T int8 | int16 | int32 | int64]() jsonForm {
	bits := 8 * tensor.DataTypeOf[T]().Size()
	return form(func(token []byte) (T, error) {
		value, err := strconv.ParseInt(string(token), 10, bits)
		return T(value), err
	}, func(out []byte, value T) []byte { return strconv.AppendInt(out, int64(value), 10) })
}

func unsigned[T uint8 | uint16 | uint32 | uint64]() jsonForm {
	bits := 8 * tensor.DataTypeOf[T]().Size()
	return form(func(token []byte) (T, error) {
		digits, negative := bytes.CutPrefix(token, []byte{'-'})
		value, err := strconv.ParseUint(string(digits), 10, bits)
		if err == nil && negative && value != 0 {
			err = strconv.ErrRange
		}
		return T(value), err
	}, func(out []byte, value T) []byte { return strconv.AppendUint(out, uint64(value), 10) })
}

func float[T float32 | float64](bits int) jsonForm {
	return form(func(token []byte) (T, error) {
		value, err := parseFloat(token, bits)
		return T(value), err
	}, func(out []byte, value T) []byte { return appendFloat(out, float64(value)) })
}

func half[T interface {
	tensor.Element
	Float32() float32
}](round func(float32) T) jsonForm {
	return form(func(token []byte) (T, error) {
		value, err := parseFloat(token, 32)
		rounded := round(float32(value))
		if err == nil && math.IsInf(float64(rounded.Float32()), 0) && !math.IsInf(value, 0) {
			err = strconv.ErrRange
		}
		return rounded, err
	}, func(out []byte, value T) []byte { return appendFloat(out, float64(value.Float32())) })
}

// parseFloat gives NaN the bits that C and NumPy do.
func parseFloat(token []byte, bits int) (float64, error) {
	if token[0] == 'N' {
		return math.Float64frombits(0x7ff8 << 48), nil
	}
	return strconv.ParseFloat(string(token), bits)
}

// appendFloat writes what any reader takes for the same float64, and never for an integer.
func appendFloat(out []byte, value float64) []byte {
	switch {
	case math.IsNaN(value):
		return append(out, "NaN"...)
	case math.IsInf(value, 1):
		return append(out, "Infinity"...)
	case math.IsInf(value, -1):
		return append(out, "-Infinity"...)
	}
	start := len(out)
	if out = strconv.AppendFloat(out, value, 'g', -1, 64); !bytes.ContainsAny(out[start:], ".e") {
		out = append(out, ".0"...)
	}
	return out
}
