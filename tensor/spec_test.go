package tensor

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSpecCheckShape(t *testing.T) {
	for _, test := range []struct {
		declared          Shape
		admitted, refused []Shape
	}{
		{nil, []Shape{nil, {}}, []Shape{{1}, {0}}},
		{Shape{2, 3}, []Shape{{2, 3}}, []Shape{nil, {6}, {3, 2}, {2, 3, 1}, {-1, 3}}},
		{Shape{-1, 3}, []Shape{{0, 3}, {1, 3}, {1 << 40, 3}}, []Shape{{3}, {1, 4}}},
		{Shape{0}, []Shape{{0}}, []Shape{{1}}},
	} {
		spec := Spec{Name: "x", DataType: FP32, Shape: test.declared}
		for _, shape := range test.admitted {
			require.NoError(t, spec.Check(FP32, shape))
		}
		for _, shape := range test.refused {
			require.EqualError(t, spec.Check(FP32, shape),
				fmt.Sprintf(`tensor "x": shape is %s, but the model declares %s`, shape, test.declared))
			require.NoError(t, (&Spec{DataType: FP32, AnyShape: true}).Check(FP32, shape))
		}
	}
}

func TestSpecCheckDataType(t *testing.T) {
	for _, anyShape := range []bool{false, true} {
		require.EqualError(t, (&Spec{Name: "x", DataType: FP16, AnyShape: anyShape}).Check(BF16, nil),
			`tensor "x": datatype is BF16, but the model declares FP16`)
	}
}
