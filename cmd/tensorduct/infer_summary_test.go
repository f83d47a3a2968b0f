package main

import (
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/tensor"
)

func TestSummaries(t *testing.T) {
	nan, inf := math.NaN(), math.Inf(1)
	texts, err := tensor.FromStrings("", []string{"café", "\x1b[2J\n\xff\u009b", "a" + strings.Repeat("é", 60)}, 3)
	require.NoError(t, err)
	for _, c := range []struct {
		array tensor.Tensor
		want  []string
	}{
		{vector[float32](), []string{"no elements"}},
		{vector(true, false, true), []string{"true false true", "2 true, 1 false"}},
		{vector[uint8](0, 1, 2, 3, 4, 5, 6, 7, 8, 255), []string{"0 1 2 3 4 5 6 7 ... (2 more)", "min 0, max 255, mean 29.1"}},
		{vector[uint16](0, 0, 1), []string{"0 0 1", "min 0, max 1, mean 0.333333"}},
		{vector[uint32](1e6, 3e6), []string{"1000000 3000000", "min 1000000, max 3000000, mean 2000000"}},
		{vector[int8](-128, 127), []string{"-128 127", "min -128, max 127, mean -0.5"}},
		{vector[int16](-1, 1), []string{"-1 1", "min -1, max 1, mean 0"}},
		{vector[uint64](math.MaxUint64, math.MaxUint64-1), []string{
			"18446744073709551615 18446744073709551614",
			"min 18446744073709551614, max 18446744073709551615, mean 18446744073709551614.5"}},
		{vector[int64](math.MinInt64, math.MinInt64+2), []string{
			"-9223372036854775808 -9223372036854775806",
			"min -9223372036854775808, max -9223372036854775806, mean -9223372036854775807"}},
		{vector[float32](0.1, 0.3), []string{"0.1 0.3", "min 0.1, max 0.3, mean 0.2"}},
		{vector(tensor.NewFloat16(1.5), tensor.NewFloat16(-2)), []string{"1.5 -2", "min -2, max 1.5, mean -0.25"}},
		{vector(tensor.NewBFloat16(1.5), tensor.NewBFloat16(-2)), []string{"1.5 -2", "min -2, max 1.5, mean -0.25"}},
		{vector(nan, 1, 3), []string{"NaN 1 3", "min 1, max 3, mean 2, leaving out 1 NaN"}},
		{vector(nan, nan), []string{"NaN NaN", "all NaN"}},
		{vector(1, inf), []string{"1 +Inf", "min 1, max +Inf, mean +Inf"}},
		{vector(1e308, 1.5e308), []string{"1e+308 1.5e+308", "min 1e+308, max 1.5e+308, mean 1.25e+308"}},
		{texts, []string{`"café"`, `"\x1b[2J\n\xff\u009b"`, `"a` + strings.Repeat("é", 49) + `"... (121 bytes)`}},
	} {
		got, err := summarise(c.array)
		require.NoError(t, err)
		assert.Equal(t, c.want, got)
	}
}
