package door

import (
	"fmt"
	"math"

	"github.com/tensorduct/tensorduct/tensor"
)

// Request parameters that are the door's, and do not reach the model.
const (
	byteOrderParam    = "tensorduct_byte_order"
	EmptyFinalParam   = "triton_enable_empty_final_response"
	BinaryOutputParam = "binary_data_output"
)

// Params are the parameters of a request or a tensor: bool, int64, uint64, float64 and string values.
type Params map[string]any

// param returns the zero value for a key that is not there.
func param[T bool | string](p Params, key string) (T, error) {
	value, ok := p[key].(T)
	if !ok && p[key] != nil {
		return value, Invalid("parameter %q is %.100q, but must be a %T", key, fmt.Sprint(p[key]), value)
	}
	return value, nil
}

// Count returns an integer that is not negative, or -1 for a key that is not there.
func (p Params) Count(key string) (int64, error) {
	switch value := p[key].(type) {
	case nil:
		return -1, nil
	case int64:
		if value >= 0 {
			return value, nil
		}
	case uint64:
		if value <= math.MaxInt64 {
			return int64(value), nil
		}
	}
	return 0, Invalid("parameter %q is %.100q, but must be an integer that is not negative", key, fmt.Sprint(p[key]))
}

// ParseOrder reads "little" or "big".
func ParseOrder(text string) (tensor.ByteOrder, error) {
	order, ok := map[string]tensor.ByteOrder{"little": tensor.LittleEndian, "big": tensor.BigEndian}[text]
	if !ok {
		return 0, Invalid(`byte order %.50q is neither "little" nor "big"`, text)
	}
	return order, nil
}
