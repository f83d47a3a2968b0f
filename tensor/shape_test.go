package tensor

import (
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestShapeElements(t *testing.T) {
	for _, test := range []struct {
		shape Shape
		want  int64
	}{
		{nil, 1},
		{Shape{}, 1},
		{Shape{0}, 0},
		{Shape{2, 3, 4}, 24},
		{Shape{1 << 40, 0, 3}, 0},
		{Shape{math.MaxInt64}, math.MaxInt64},
		{slices.Repeat(Shape{1}, MaxRank), 1},
	} {
		got, err := test.shape.Elements()
		require.NoError(t, err)
		assert.Equal(t, test.want, got, test.shape)
	}
}

func TestShapeElementsRefuses(t *testing.T) {
	for want, shape := range map[string]Shape{
		"shape [2,-1] has a negative dimension":                            {2, -1},
		"shape [0,-1] has a negative dimension":                            {0, -1},
		"shape [4294967296,4294967296] overflows a 64-bit element count":   {1 << 32, 1 << 32},
		"shape [4294967296,2147483648] overflows a 64-bit element count":   {1 << 32, 1 << 31},
		"shape [0,4294967296,4294967296] overflows a 64-bit element count": {0, 1 << 32, 1 << 32},
		"shape has 65 dimensions, the limit is 64":                         slices.Repeat(Shape{1}, MaxRank+1),
	} {
		_, err := shape.Elements()
		require.EqualError(t, err, want)
		_, err = shape.SizeBytes(Uint8)
		require.EqualError(t, err, want)
	}
}

func TestShapeSizeBytesRefuses(t *testing.T) {
	_, err := Shape{1 << 60}.SizeBytes(FP64)
	require.EqualError(t, err, "FP64 shape [1152921504606846976] overflows a 64-bit byte length")
	_, err = Shape{1}.SizeBytes(Bytes)
	require.EqualError(t, err, "the size of a BYTES tensor does not follow from its shape")
	_, err = Shape{1}.SizeBytes(0)
	require.ErrorContains(t, err, "DataType(0)")
}

func TestShapeSizeBytesAgreesWithBigIntegers(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 2000 {
		dataType := fixedSizeTypes[random.IntN(len(fixedSizeTypes))]
		shape, want := make(Shape, random.IntN(5)), big.NewInt(int64(dataType.Size()))
		for i := range shape {
			shape[i] = 1 + random.Int64N(1<<random.IntN(45))
			want.Mul(want, big.NewInt(shape[i]))
		}
		got, err := shape.SizeBytes(dataType)
		if want.IsInt64() {
			require.NoError(t, err)
			require.Equal(t, want.Int64(), got, shape)
		} else {
			require.ErrorContains(t, err, "overflows", shape)
		}
	}
}

func TestShapeString(t *testing.T) {
	assert.Equal(t, "[]", Shape(nil).String())
	assert.Equal(t, "[7]", Shape{7}.String())
	assert.Equal(t, "[-1,0,3]", Shape{-1, 0, 3}.String())
}
