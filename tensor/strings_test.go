package tensor

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func stringsTensor(t testing.TB, elements []string, shape ...int64) Tensor {
	t.Helper()
	result, err := FromStrings("", elements, shape...)
	require.NoError(t, err)
	return result
}

func TestFromStringsHasLittleEndianPrefixesOnEveryHost(t *testing.T) {
	got, err := FromStrings("x", [][]byte{[]byte("ab"), nil, {0}}, 3)
	require.NoError(t, err)
	assert.Equal(t, Tensor{
		Name: "x", DataType: Bytes, Order: NativeOrder, Shape: Shape{3},
		Data: []byte("\x02\x00\x00\x00ab" + "\x00\x00\x00\x00" + "\x01\x00\x00\x00\x00"),
	}, got)
}

func TestFromStringsChecksTheShape(t *testing.T) {
	_, err := FromStrings("x", []string{"a", "b"})
	require.EqualError(t, err, `tensor "x": 2 elements given, but shape [] has 1`)
	_, err = FromStrings("x", []string{"a"}, -1)
	require.EqualError(t, err, `tensor "x": shape [-1] has a negative dimension`)
}

func TestStringsRoundTrip(t *testing.T) {
	random, noise := rand.New(rand.NewPCG(2, 2)), string(randomBytes(600))
	for _, shape := range []Shape{nil, {0}, {3, 0}, {1}, {4, 25}} {
		count, err := shape.Elements()
		require.NoError(t, err)
		want := make([]string, count)
		for i := range want {
			want[i] = noise[random.IntN(300):][:random.IntN(300)]
		}
		encoded := stringsTensor(t, want, shape...)
		require.NoError(t, encoded.Validate())
		got, err := Strings[string](encoded)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func TestStringsCopiesStringsAndSharesByteSlices(t *testing.T) {
	encoded := stringsTensor(t, []string{"ab", "c"}, 2)
	copies, err := Strings[string](encoded)
	require.NoError(t, err)
	views, err := Strings[[]byte](encoded)
	require.NoError(t, err)

	encoded.Data[prefixBytes] = 'X'
	assert.Equal(t, []string{"ab", "c"}, copies)
	assert.Equal(t, [][]byte{[]byte("Xb"), []byte("c")}, views)
	assert.Equal(t, 2, cap(views[0]), "an append must not reach the next prefix")
}

func TestMalformedBytesAreRefused(t *testing.T) {
	for _, test := range []struct {
		count      int64
		data, want string
	}{
		{1, "\x03\x00\x00\x00ab", "BYTES element 0 states a length of 3, but only 2 bytes remain"},
		{1, "\xff\xff\xff\xffab", "BYTES element 0 states a length of 4294967295, but only 2 bytes remain"},
		{2, "\x01\x00\x00\x00a\x00\x00\x00", "BYTES data ends after 1 of the 2 elements of shape [2]"},
		{1, "\x01\x00\x00\x00abc", "2 bytes are left over after the 1 BYTES elements of shape [1]"},
		{0, "\x00\x00\x00\x00", "byte length is 4, too long for the 0 BYTES elements of shape [0]"},
		{1 << 40, "", "byte length is 0, too short for the 1099511627776 BYTES elements of shape [1099511627776]"},
	} {
		malformed := Tensor{Name: "x", DataType: Bytes, Shape: Shape{test.count}, Data: []byte(test.data)}
		require.EqualError(t, malformed.Validate(), `tensor "x": `+test.want)
		_, err := Strings[string](malformed)
		require.EqualError(t, err, `tensor "x": `+test.want)
	}
}

func TestStringsRefusesOtherDataTypes(t *testing.T) {
	_, err := Strings[string](FromSlice("x", []uint8{1}))
	require.EqualError(t, err, `tensor "x": datatype is UINT8, not BYTES`)
}
