package jsontensor

import (
	"bytes"
	"math"
	"strconv"

	"github.com/tensorduct/tensorduct/tensor"
)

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
	out = strconv.AppendFloat(out, value, 'g', -1, 64)
	if !bytes.ContainsAny(out[start:], ".e") {
		out = append(out, ".0"...)
	}
	return out
}
