package tensor

import "fmt"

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

// Check reports whether t has the declared datatype and shape. The error names
// the tensor.
func (s Spec) Check(t Tensor) error {
	if t.DataType != s.DataType {
		return t.named(fmt.Errorf("datatype is %s, but the model declares %s", t.DataType, s.DataType))
	}
	if !s.AnyShape && !s.Shape.admits(t.Shape) {
		return t.named(fmt.Errorf("shape is %s, but the model declares %s", t.Shape.String(), s.Shape.String()))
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
