package tensor

import (
	"fmt"
	"strconv"
)

// Spec is what a model declares about one of its inputs or outputs.
type Spec struct {
	Name     string
	DataType DataType
	// Shape has -1 for a dimension of any size. An empty Shape is a scalar.
	Shape Shape
	// AnyShape accepts every rank and size. Shape must then be empty.
	AnyShape bool
	// Optional lets a caller leave out this input, or the model this output.
	Optional bool
}

// Check returns an error, which names the tensor, unless s admits a datatype and shape.
func (s *Spec) Check(dataType DataType, shape Shape) error {
	if dataType != s.DataType {
		return fmt.Errorf("tensor %s: datatype is %s, but the model declares %s", strconv.Quote(s.Name), dataType, s.DataType)
	}
	if !s.AnyShape && !s.Shape.admits(shape) {
		return fmt.Errorf("tensor %s: shape is %s, but the model declares %s", strconv.Quote(s.Name), shape.String(), s.Shape.String())
	}
	return nil
}

func (s Shape) admits(actual Shape) bool {
	if len(s) != len(actual) {
		return false
	}
	for i, dim := range s {
		if dim != -1 && dim != actual[i] {
			return false
		}
	}
	return true
}
