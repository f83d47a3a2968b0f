package tensor

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var errFull = errors.New("disk is full")

// fillingDisk discards what it is given, and fails once it has no room left.
type fillingDisk struct{ roomBytes int }

func (d *fillingDisk) Write(data []byte) (int, error) {
	n := min(len(data), d.roomBytes)
	d.roomBytes -= n
	if n < len(data) {
		return n, errFull
	}
	return n, nil
}

func TestWriteNPYRefusesBeforeWriting(t *testing.T) {
	endsInNUL := stringsTensor(t, []string{"fine", "lost\x00"}, 2)
	endsInNUL.Name = "x"
	for want, bad := range map[string]Tensor{
		"npy: 0 is not a datatype":                                {},
		`npy: tensor "x": byte length is 1, but INT8 [2] takes 2`: FromSlice("x", []int8{1}, 2),
		`npy: tensor "x": BYTES element 1 ends in a NUL byte`:     endsInNUL,
	} {
		var written bytes.Buffer
		require.ErrorContains(t, WriteNPY(&written, bad), want)
		assert.Zero(t, written.Len(), want)
	}
}

func TestWriteNPYReportsAFailureAtEveryByte(t *testing.T) {
	for _, name := range []string{"int32_be", "bytes"} {
		source := readFixture(t, name)
		for room := range len(fixture(t, name)) {
			require.ErrorIs(t, WriteNPY(&fillingDisk{room}, source), errFull, "%s with room for %d bytes", name, room)
		}
	}
}

func TestWriteNPYStreamsThePaddingOfStrings(t *testing.T) {
	const count, width = 100, 200_000
	elements := make([]string, count)
	elements[count/2] = strings.Repeat("x", width)
	source := stringsTensor(t, elements, count)

	disk := fillingDisk{128 + count*width}
	var err error
	assert.Less(t, allocatedBytes(func() { err = WriteNPY(&disk, source) }), 256<<10)
	require.NoError(t, err)
	assert.Zero(t, disk.roomBytes)

	require.ErrorIs(t, WriteNPY(&fillingDisk{width}, source), errFull)
}

func TestNPYRoundTripsStringsLongerThanItsBuffers(t *testing.T) {
	want := stringsTensor(t, []string{"a", string(randomBytes(150_000)) + "z", ""}, 3)
	var written bytes.Buffer
	require.NoError(t, WriteNPY(&written, want))
	got, err := ReadNPY(&written)
	require.NoError(t, err)
	assert.Equal(t, want, got)
}
