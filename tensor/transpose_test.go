package tensor

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// toColumnMajor is the inverse of toRowMajor, one element at a time.
func toColumnMajor(src []byte, shape Shape, itemBytes int) []byte {
	dst := make([]byte, len(src))
	for from := range len(src) / itemBytes {
		to, rest := 0, from
		for _, dim := range slices.Backward(shape) {
			to, rest = to*int(dim)+rest%int(dim), rest/int(dim)
		}
		copy(dst[to*itemBytes:], src[from*itemBytes:][:itemBytes])
	}
	return dst
}

func TestToRowMajor(t *testing.T) {
	shapes := []Shape{nil, {5}, {0, 3}, {1, 7, 1}, {16, 32}, {17, 33}, {35, 3, 18}, slices.Repeat(Shape{1, 2, 1, 1, 1, 1, 1, 1}, 8)}
	random := rand.New(rand.NewPCG(3, 3))
	for range 50 {
		shape := make(Shape, 2+random.IntN(4))
		for i := range shape {
			shape[i] = 1 + random.Int64N(5)
		}
		shapes = append(shapes, shape)
	}
	for _, shape := range shapes {
		count, err := shape.Elements()
		require.NoError(t, err)
		for _, itemBytes := range []int{1, 2, 4, 8, 13} {
			want := randomBytes(int(count) * itemBytes)
			got := toRowMajor(toColumnMajor(want, shape, itemBytes), shape, itemBytes)
			require.Equal(t, want, got, "shape %s of %d-byte items", shape, itemBytes)
		}
	}
}
