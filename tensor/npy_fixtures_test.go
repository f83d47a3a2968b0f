package tensor

import (
	"bytes"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// fixture returns a file that NumPy wrote for testdata/generate.py.
func fixture(t testing.TB, name string) []byte {
	t.Helper()
	if filepath.Ext(name) == "" {
		name += ".npy"
	}
	file, err := os.ReadFile(filepath.Join("testdata", name))
	require.NoError(t, err)
	return file
}

func readFixture(t testing.TB, name string) Tensor {
	t.Helper()
	result, err := ReadNPY(bytes.NewReader(fixture(t, name)))
	require.NoError(t, err)
	return result
}

func checkRead(t *testing.T, name string, want Tensor) {
	t.Helper()
	got := readFixture(t, name)
	require.NoError(t, got.Validate(), name)
	assert.Equal(t, want.Clone(), got, name)
}

// checkReadAndWrite also checks that WriteNPY's bytes are NumPy's.
func checkReadAndWrite(t *testing.T, name string, want Tensor) {
	t.Helper()
	checkRead(t, name, want)
	var written bytes.Buffer
	require.NoError(t, WriteNPY(&written, want), name)
	assert.Equal(t, string(fixture(t, name)), written.String(), name)
}

func checkNumbers[T Element](t *testing.T, name string, values ...T) {
	t.Helper()
	want := FromSlice("", values, 2, 3)
	orders := map[string]ByteOrder{"_le": LittleEndian, "_be": BigEndian}
	if want.DataType.Size() == 1 {
		orders = map[string]ByteOrder{"": NativeOrder}
	}
	for suffix, order := range orders {
		checkReadAndWrite(t, name+suffix, want.Clone().ConvertOrder(order))
		got, err := View[T](readFixture(t, name+suffix).ConvertOrder(NativeOrder))
		require.NoError(t, err)
		assert.Equal(t, values, got, name+suffix)
	}
}

func TestNPYNumbersMatchNumPy(t *testing.T) {
	checkNumbers(t, "bool", true, false, true, false, false, true)
	checkNumbers[uint8](t, "uint8", 0, 1, 2, 100, 0, math.MaxUint8)
	checkNumbers[uint16](t, "uint16", 0, 1, 2, 100, 0, math.MaxUint16)
	checkNumbers[uint32](t, "uint32", 0, 1, 2, 100, 0, math.MaxUint32)
	checkNumbers[uint64](t, "uint64", 0, 1, 2, 100, 0, math.MaxUint64)
	checkNumbers[int8](t, "int8", 0, 1, 2, 100, math.MinInt8, math.MaxInt8)
	checkNumbers[int16](t, "int16", 0, 1, 2, 100, math.MinInt16, math.MaxInt16)
	checkNumbers[int32](t, "int32", 0, 1, 2, 100, math.MinInt32, math.MaxInt32)
	checkNumbers[int64](t, "int64", 0, 1, 2, 100, math.MinInt64, math.MaxInt64)
	checkNumbers[Float16](t, "fp16", 0, 0x3c00, 0xc100, 0x3100, 0x6400, 0x7c00)
	checkNumbers[BFloat16](t, "bf16", 0, 0x3f80, 0xc020, 0x3e20, 0x4480, 0x7f80)
	checkNumbers(t, "fp32", 0, 1, -2.5, 0.15625, 1024, float32(math.Inf(1)))
	checkNumbers(t, "fp64", 0, 1, -2.5, 0.15625, 1024, math.Inf(1))
}

func TestNPYShapesMatchNumPy(t *testing.T) {
	checkReadAndWrite(t, "scalar", FromSlice("", []float64{2.5}).ConvertOrder(LittleEndian))
	checkReadAndWrite(t, "empty", FromSlice[float32]("", nil, 2, 0, 3).ConvertOrder(LittleEndian))
	checkReadAndWrite(t, "rank64", FromSlice("", []uint8{7}, slices.Repeat(Shape{1}, MaxRank)...))
	checkReadAndWrite(t, "full_padding", FromSlice[uint8]("", nil, append(Shape{0, 100}, slices.Repeat(Shape{1}, 12)...)...))
}

func TestNPYStringsMatchNumPy(t *testing.T) {
	checkReadAndWrite(t, "bytes", stringsTensor(t, []string{"", "a", "a\x00b", "\xff\xfe", "\x00x", "longest"}, 2, 3))
	checkReadAndWrite(t, "bytes_scalar", stringsTensor(t, []string{"one"}))
	checkReadAndWrite(t, "bytes_blank", stringsTensor(t, []string{"", ""}, 2))
	checkReadAndWrite(t, "bytes_empty", stringsTensor(t, nil, 0))
	for _, name := range []string{"bytes_zero_width", "text_zero_width"} {
		checkRead(t, name, stringsTensor(t, []string{"", "", ""}, 3))
	}
	for _, name := range []string{"text_le", "text_be", "text_fortran"} {
		checkRead(t, name, stringsTensor(t, []string{"", "a\x00b", "naïve", "日本語", "🙂🙂🙂🙂🙂", "Ā"}, 2, 3))
	}
}

func TestReadNPYFortranOrderAndLaterVersions(t *testing.T) {
	counting := make([]int16, 24)
	for i := range counting {
		counting[i] = int16(i)
	}
	want := FromSlice("", counting, 2, 3, 4).ConvertOrder(LittleEndian)
	for _, name := range []string{"fortran", "version2", "version3"} {
		checkRead(t, name, want)
	}
}

func TestReadNPYTakesEveryNonZeroBoolAsTrue(t *testing.T) {
	checkRead(t, "bool_nonzero", FromSlice("", []bool{false, true, true, true}, 4))
}

func TestReadNPYRefusesWhatHasNoTensor(t *testing.T) {
	for name, want := range map[string]string{
		"object":      `dtype "|O" is not supported: the array holds pickled Python objects: save strings as`,
		"structured":  "structured arrays are not supported: save each field",
		"complex":     "complex numbers have no datatype: save a.real and a.imag",
		"datetime":    "datetimes and timedeltas have no datatype: save a.astype(numpy.int64)",
		"timedelta":   "datetimes and timedeltas have no datatype: save a.astype(numpy.int64)",
		"longdouble":  "long double has no datatype: save a.astype(numpy.float64)",
		"void":        `dtype "|V2" is not supported: void data has no datatype: if it is BF16, save a.view(ml_dtypes.bfloat16)`,
		"float8":      `dtype "<V1" is not supported: void data has no datatype`,
		"surrogate":   "string 1: code point U+D800 is not valid in UTF-8",
		"archive.npz": "file is a zip archive such as .npz",
		"two_arrays":  "more bytes follow the array",
		"generate.py": "not a .npy file",
	} {
		got, err := ReadNPY(bytes.NewReader(fixture(t, name)))
		require.ErrorContains(t, err, want, name)
		assert.Zero(t, got, name)
	}
}
