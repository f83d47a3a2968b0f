package main

import (
	"fmt"
	"math"
	"math/big"
	"math/bits"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/tensorduct/tensorduct/tensor"
)

const (
	shownValues      = 8
	shownStringBytes = 100
	meanDigits       = 6
)

// summarise describes a tensor's values in a few lines that are safe to print.
// The tensor must be in this host's byte order.
func summarise(t tensor.Tensor) ([]string, error) {
	if len(t.Data) == 0 {
		return []string{"no elements"}, nil
	}
	switch t.DataType {
	case tensor.Bool:
		return summariseBools(t)
	case tensor.Uint8:
		return summariseIntegers[uint8](t)
	case tensor.Uint16:
		return summariseIntegers[uint16](t)
	case tensor.Uint32:
		return summariseIntegers[uint32](t)
	case tensor.Uint64:
		return summariseIntegers[uint64](t)
	case tensor.Int8:
		return summariseIntegers[int8](t)
	case tensor.Int16:
		return summariseIntegers[int16](t)
	case tensor.Int32:
		return summariseIntegers[int32](t)
	case tensor.Int64:
		return summariseIntegers[int64](t)
	case tensor.FP16:
		return summariseFloats(t, 32, func(v tensor.Float16) float64 { return float64(v.Float32()) })
	case tensor.BF16:
		return summariseFloats(t, 32, func(v tensor.BFloat16) float64 { return float64(v.Float32()) })
	case tensor.FP32:
		return summariseFloats(t, 32, func(v float32) float64 { return float64(v) })
	case tensor.FP64:
		return summariseFloats(t, 64, func(v float64) float64 { return v })
	default:
		return summariseStrings(t)
	}
}

// firstValues formats the first few values, and counts the rest.
func firstValues[T any](values []T, format func(T) string) []string {
	var texts []string
	for _, value := range values[:min(len(values), shownValues)] {
		texts = append(texts, format(value))
	}
	if rest := len(values) - shownValues; rest > 0 {
		texts = append(texts, fmt.Sprintf("... (%d more)", rest))
	}
	return texts
}

// numberLines is a line of values, then their statistics unless there is only one.
func numberLines[T any](values []T, format func(T) string, statistics string) []string {
	lines := []string{strings.Join(firstValues(values, format), " ")}
	if len(values) > 1 {
		lines = append(lines, statistics)
	}
	return lines
}

func summariseBools(t tensor.Tensor) ([]string, error) {
	values, err := tensor.View[bool](t)
	if err != nil {
		return nil, err
	}
	count := 0
	for _, value := range values {
		if value {
			count++
		}
	}
	return numberLines(values, strconv.FormatBool, fmt.Sprintf("%d true, %d false", count, len(values)-count)), nil
}

func summariseIntegers[T uint8 | uint16 | uint32 | uint64 | int8 | int16 | int32 | int64](t tensor.Tensor) ([]string, error) {
	values, err := tensor.View[T](t)
	if err != nil {
		return nil, err
	}
	var high int64 // the sum has 128 bits, so it is exact
	var low, carry uint64
	for _, value := range values {
		low, carry = bits.Add64(low, uint64(value), 0)
		if high += int64(carry); value < 0 {
			high--
		}
	}
	sum := new(big.Int).Lsh(big.NewInt(high), 64)
	sum.Add(sum, new(big.Int).SetUint64(low))
	mean := new(big.Float).SetPrec(128).SetRat(new(big.Rat).SetFrac(sum, big.NewInt(int64(len(values)))))
	whole, _ := mean.Int(nil)
	digits := max(meanDigits, len(whole.Abs(whole).String())+2)
	statistics := fmt.Sprintf("min %d, max %d, mean %s", slices.Min(values), slices.Max(values), mean.Text('g', digits))
	return numberLines(values, func(value T) string { return fmt.Sprint(value) }, statistics), nil
}

// summariseFloats leaves NaNs out of the statistics, and counts them.
func summariseFloats[T tensor.Element](t tensor.Tensor, bitSize int, widen func(T) float64) ([]string, error) {
	values, err := tensor.View[T](t)
	if err != nil {
		return nil, err
	}
	const shrink = 0x1p-64 // keeps a sum of finite values finite
	lowest, highest, sum, shrunkSum, count := math.Inf(1), math.Inf(-1), 0.0, 0.0, 0
	for _, element := range values {
		if value := widen(element); !math.IsNaN(value) {
			lowest, highest = min(lowest, value), max(highest, value)
			sum, shrunkSum, count = sum+value, shrunkSum+value*shrink, count+1
		}
	}
	mean := sum / float64(count)
	if math.IsInf(sum, 0) || math.IsNaN(sum) {
		mean = shrunkSum / float64(count) / shrink
	}
	format := func(value float64) string { return strconv.FormatFloat(value, 'g', -1, bitSize) }
	statistics := fmt.Sprintf("min %s, max %s, mean %.*g", format(lowest), format(highest), meanDigits, mean)
	if count == 0 {
		statistics = "all NaN"
	} else if count < len(values) {
		statistics += fmt.Sprintf(", leaving out %d NaN", len(values)-count)
	}
	return numberLines(values, func(value T) string { return format(widen(value)) }, statistics), nil
}

func summariseStrings(t tensor.Tensor) ([]string, error) {
	values, err := tensor.Strings[[]byte](t)
	if err != nil {
		return nil, err
	}
	return firstValues(values, func(value []byte) string {
		if len(value) <= shownStringBytes {
			return strconv.Quote(string(value))
		}
		end := shownStringBytes
		for end > shownStringBytes-utf8.UTFMax && !utf8.RuneStart(value[end]) {
			end--
		}
		return fmt.Sprintf("%q... (%d bytes)", value[:end], len(value))
	}), nil
}
