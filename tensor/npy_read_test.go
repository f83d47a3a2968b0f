package tensor

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func npyFile(descr string, shape Shape, data string) []byte {
	return append(formatNPYHeader(descr, shape), data...)
}

// npyFileWithHeader returns a version 2 file with exactly this header text.
func npyFileWithHeader(text, data string) []byte {
	return append(binary.LittleEndian.AppendUint32([]byte(npyMagic+"\x02\x00"), uint32(len(text))), text+data...)
}

// allocatedBytes returns how much heap memory work asks for in all.
func allocatedBytes(work func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func TestReadNPYRefusesMalformedFiles(t *testing.T) {
	for want, file := range map[string][]byte{
		"npy: file is empty":                     nil,
		`not a .npy file: it starts with "1,2"`:  []byte("1,2"),
		"zip archive":                            []byte("PK\x05\x06\x00\x00\x00\x00"),
		"format version is 0.0":                  []byte(npyMagic + "\x00\x00"),
		"format version is 1.1":                  []byte(npyMagic + "\x01\x01"),
		"format version is 4.0":                  []byte(npyMagic + "\x04\x00"),
		"header has 4294967295 bytes":            []byte(npyMagic + "\x02\x00\xff\xff\xff\xff"),
		"header is malformed at byte 0":          npyFileWithHeader("", ""),
		"shape has 65 dimensions":                npyFile("|u1", make(Shape, MaxRank+1), ""),
		"overflows a 64-bit element count":       npyFile("|u1", Shape{1 << 32, 1 << 32}, ""),
		"overflows a byte length":                npyFile("<f8", Shape{1 << 61}, ""),
		"code point U+110000 is not valid":       npyFile(">U1", nil, "\x00\x11\x00\x00"),
		"code point U+FFFFFFFF is not valid":     npyFile("<U1", nil, "\xff\xff\xff\xff"),
		"more bytes follow the array":            npyFile("|u1", Shape{0}, "\n"),
		"after 3 of the 4 bytes of its data":     npyFile("<f4", nil, "abc"),
		"1048577 zero-width strings, the limit ": npyFile("|S0", Shape{maxZeroWidthStrings + 1}, ""),
	} {
		_, err := ReadNPY(bytes.NewReader(file))
		require.ErrorContains(t, err, want)
	}
}

func TestReadNPYRefusesUnclearDTypes(t *testing.T) {
	for want, descrs := range map[string][]string{
		"its byte order is not stated": {"f4", "=f4", "|i2", "|U1"},
		"no datatype matches it":       {"", "<", "<f", "<f1", "<i3", "|b2", "float32", "<<f4", "<f4 "},
		"void data has no datatype":    {"V2", "=V2", "<V4"},
		"the width of a string":        {"|S", "|S-1", "|S+1", "|S2147483648", "<U536870912", "<U4611686018427387904"},
	} {
		for _, descr := range descrs {
			_, err := ReadNPY(bytes.NewReader(npyFile(descr, Shape{0}, "")))
			require.ErrorContains(t, err, want, descr)
		}
	}
}

func TestReadNPYIgnoresTheOrderOfSingleBytes(t *testing.T) {
	for _, descr := range []string{"u1", "<u1", ">u1", "=u1"} {
		got, err := ReadNPY(bytes.NewReader(npyFile(descr, nil, "\x07")))
		require.NoError(t, err)
		assert.Equal(t, FromSlice("", []uint8{7}), got)
	}
}

func TestReadNPYHeaderLimit(t *testing.T) {
	const dict = "{'descr': '|u1', 'fortran_order': True, 'shape': (1L, 2L), }"
	longest := dict + strings.Repeat(" ", maxNPYHeaderBytes-len(dict))
	got, err := ReadNPY(bytes.NewReader(npyFileWithHeader(longest, "\x01\x02")))
	require.NoError(t, err)
	assert.Equal(t, FromSlice("", []uint8{1, 2}, 1, 2), got)

	_, err = ReadNPY(bytes.NewReader(npyFileWithHeader(longest+" ", "\x01\x02")))
	require.ErrorContains(t, err, "header has 10001 bytes, the limit is 10000")
}

func TestReadNPYReportsAnEndOrFailureAtEveryByte(t *testing.T) {
	errDisk := errors.New("disk failed")
	for _, name := range []string{"version2", "text_be"} {
		file := fixture(t, name)
		for size := range len(file) + 1 {
			_, err := ReadNPY(io.MultiReader(bytes.NewReader(file[:size]), iotest.ErrReader(errDisk)))
			require.ErrorIs(t, err, errDisk, "after %d bytes", size)
			if size < len(file) {
				_, err = ReadNPY(bytes.NewReader(file[:size]))
				require.ErrorIs(t, err, io.ErrUnexpectedEOF, "after %d bytes", size)
			}
		}
	}
}

func TestReadNPYCopesWithShortReads(t *testing.T) {
	for _, wrap := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader, iotest.DataErrReader} {
		got, err := ReadNPY(wrap(bytes.NewReader(fixture(t, "fp64_be"))))
		require.NoError(t, err)
		assert.Equal(t, readFixture(t, "fp64_be"), got)
	}
}

func TestReadNPYDoesNotAllocateWhatAHeaderClaims(t *testing.T) {
	for _, size := range []int{0, 1 << 20} {
		data := string(make([]byte, size))
		for _, file := range [][]byte{
			npyFile("<f4", Shape{1 << 28}, data),
			npyFile("|u1", Shape{1<<63 - 1}, data),
			npyFile("|S2147483647", Shape{1}, data),
			npyFile("<U1", Shape{1 << 40}, data),
			npyFile("|S0", Shape{1 << 40}, data),
			npyFile("<U0", Shape{1 << 31, 1 << 31}, data),
		} {
			var err error
			allocated := allocatedBytes(func() { _, err = ReadNPY(bytes.NewReader(file)) })
			require.Error(t, err)
			assert.Less(t, allocated, 6*size+128<<10, err)
		}
	}
}

func TestReadNPYCopiesLittleOfALargeFile(t *testing.T) {
	want := randomBytes(4<<20 + 24)
	file := npyFile("<f8", Shape{int64(len(want) / 8)}, string(want))
	var got Tensor
	var err error
	allocated := allocatedBytes(func() { got, err = ReadNPY(bytes.NewReader(file)) })
	require.NoError(t, err)
	assert.True(t, bytes.Equal(want, got.Data))
	assert.Less(t, allocated, len(want)*14/10)
}

// Whatever ReadNPY accepts is valid, and survives being written and read again.
func FuzzReadNPY(f *testing.F) {
	entries, err := os.ReadDir("testdata")
	require.NoError(f, err)
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), ".npy") {
			f.Add(fixture(f, entry.Name()))
		}
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		first, err := ReadNPY(bytes.NewReader(file))
		if err != nil {
			require.Zero(t, first)
			return
		}
		require.NoError(t, first.Validate())
		var written bytes.Buffer
		require.NoError(t, WriteNPY(&written, first))
		second, err := ReadNPY(&written)
		require.NoError(t, err)
		require.Equal(t, first, second)
	})
}
