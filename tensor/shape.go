package tensor

import (
	"fmt"
	"math"
	"math/bits"
	"strconv"
)

// MaxRank is the most dimensions that a tensor may have.
const MaxRank = 64

// Shape lists a tensor's dimensions, outermost first. An empty shape is a
// scalar, which has one element. A shape with a 0 in it has none.
type Shape []int64

// Elements returns the number of elements. It fails if the rank is above
// [MaxRank], a dimension is negative, or the product of the non-zero dimensions
// does not fit an int64.
func (s Shape) Elements() (int64, error) {
	if len(s) > MaxRank {
		return 0, fmt.Errorf("shape has %d dimensions, the limit is %d", len(s), MaxRank)
	}
	product, empty := int64(1), false
	for _, dim := range s {
		var fits bool
		if dim < 0 {
			return 0, fmt.Errorf("shape %s has a negative dimension", s.String())
		} else if dim == 0 {
			empty = true
		} else if product, fits = multiply(product, dim); !fits {
			return 0, fmt.Errorf("shape %s overflows a 64-bit element count", s.String())
		}
	}
	if empty {
		return 0, nil
	}
	return product, nil
}

// SizeBytes returns the size of a tensor of this shape and a fixed-size
// datatype. It fails for [Bytes], whose size no shape can tell.
func (s Shape) SizeBytes(d DataType) (int64, error) {
	// Every call asks this several times, so the usual answer comes from one plain loop.
	size, fits := int64(d.Size()), len(s) <= MaxRank
	for _, dim := range s {
		high, low := bits.Mul64(uint64(size), uint64(dim))
		size, fits = int64(low), fits && high == 0 && int64(low) > 0
	}
	if fits && size > 0 {
		return size, nil
	}
	return 0, s.whyNoSize(d)
}

// whyNoSize returns nil for a shape that is valid and empty.
func (s Shape) whyNoSize(d DataType) error {
	if d.Size() == 0 {
		return fmt.Errorf("the size of a %s tensor does not follow from its shape", d)
	}
	if elements, err := s.Elements(); err != nil || elements == 0 && s.spans(d.Size()) {
		return err
	}
	return fmt.Errorf("%s shape %s overflows a 64-bit byte length", d, s.String())
}

// spans reports whether the dimensions that are not zero make a byte length that fits an
// int64, as NumPy requires even of an empty array.
func (s Shape) spans(elementBytes int) bool {
	size, fits := int64(elementBytes), true
	for i := 0; i < len(s) && fits; i++ {
		size, fits = multiply(size, max(s[i], 1))
	}
	return fits
}

// String formats the shape as "[2,3]".
func (s Shape) String() string {
	text := []byte{'['}
	for i, dim := range s {
		if i > 0 {
			text = append(text, ',')
		}
		text = strconv.AppendInt(text, dim, 10)
	}
	return string(append(text, ']'))
}

// multiply returns the product of two non-negative numbers, and whether it fits.
func multiply(a, b int64) (int64, bool) {
	high, low := bits.Mul64(uint64(a), uint64(b))
	return int64(low), high == 0 && low <= math.MaxInt64
}
