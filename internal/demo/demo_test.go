package demo

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/tensor"
)

// The tour as a whole is tested through the command, in cmd/tensorduct.

func TestTheCheckNoticesAWrongOutput(t *testing.T) {
	check := tour{want: expected{header{"png", 4, 3}, []float32{1, 2}}}
	format := func(name string) tensor.Tensor {
		output, err := tensor.FromStrings("format", []string{name})
		require.NoError(t, err)
		return output
	}
	for _, pair := range [][2]tensor.Tensor{
		{tensor.FromSlice("pixels", []float32{1, 2}, 2), tensor.FromSlice("pixels", []float32{1, 2.000001}, 2)},
		{tensor.FromSlice("size", []int64{4, 3}, 2), tensor.FromSlice("size", []int64{3, 4}, 2)},
		{format("png"), format("jpeg")},
	} {
		_, correct := check.inspect(pair[0])
		assert.True(t, correct, pair[0].Name)
		_, correct = check.inspect(pair[1])
		assert.False(t, correct, pair[1].Name)
	}
}

func TestTimingIsTheMedian(t *testing.T) {
	assert.Equal(t, timing{3, 20}, newTiming([]time.Duration{900, 10, 20}))
	assert.Equal(t, timing{4, 25}, newTiming([]time.Duration{900, 30, 10, 20}))
}
