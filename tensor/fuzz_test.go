package tensor

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// A BYTES tensor is valid exactly if its data splits into the shape's count of elements.
func FuzzBytes(f *testing.F) {
	f.Add([]byte("\x02\x00\x00\x00ab\x00\x00\x00\x00"), int64(2), int64(1))
	f.Add([]byte("\x02\x00\x00\x00ab\x00"), int64(1), int64(1))
	f.Add([]byte("\xff\xff\xff\xff"), int64(-1), int64(-1))
	f.Add([]byte{}, int64(1<<32), int64(1<<32))
	f.Add([]byte{}, int64(0), int64(1<<40))
	f.Fuzz(func(t *testing.T, data []byte, rows, columns int64) {
		want, rest := []string{}, data
		for len(rest) >= 4 && int64(binary.LittleEndian.Uint32(rest)) <= int64(len(rest)-4) {
			end := 4 + binary.LittleEndian.Uint32(rest)
			want, rest = append(want, string(rest[4:end])), rest[end:]
		}
		if rows == 0 || columns == 0 {
			rows, columns = rows%(1<<59), columns%(1<<59) // the limit on an empty shape is not at issue
		}
		valid := len(rest) == 0 && rows >= 0 && columns >= 0 && float64(rows)*float64(columns) == float64(len(want))
		tensor := Tensor{DataType: Bytes, Shape: Shape{rows, columns}, Data: data}
		got, err := Strings[string](tensor)
		require.Equal(t, valid, err == nil, "%v", err)
		require.Equal(t, valid, tensor.Validate() == nil)
		if valid {
			require.Equal(t, want, got)
			again, err := FromStrings("", got, rows, columns)
			require.NoError(t, err)
			require.True(t, bytes.Equal(data, again.Data))
		}
	})
}

// Every element of an .npy file lands where its index says, in either layout and byte order,
// and a file of any other length is refused.
func FuzzNPYLayout(f *testing.F) {
	f.Add([]byte("0123456789abcdefghijklmnopqrstuvwxyz"), []byte{2, 3, 3}, uint8(1), true, true)
	f.Add([]byte("abcdefgh"), []byte{}, uint8(3), false, false)
	f.Add([]byte("x"), []byte{4, 1, 0}, uint8(0), true, false)
	f.Fuzz(func(t *testing.T, filling, dims []byte, sizeShift uint8, fortran, big bool) {
		size, count, shape, tuple := 1<<(sizeShift%4), 1, Shape{}, ""
		for _, dim := range dims[:min(len(dims), 4)] {
			count, shape, tuple = count*int(dim%7), append(shape, int64(dim%7)), tuple+fmt.Sprint(dim%7, ",")
		}
		data := make([]byte, count*size)
		copy(data, filling)
		header := fmt.Sprintf("{'descr': '%su%d', 'fortran_order': %s, 'shape': (%s)}\n",
			map[bool]string{false: "<", true: ">"}[big], size, map[bool]string{false: "False", true: "True"}[fortran], tuple)
		file := slices.Concat(binary.LittleEndian.AppendUint16([]byte("\x93NUMPY\x01\x00"), uint16(len(header))), []byte(header), data)

		got, err := ReadNPY(bytes.NewReader(file))
		require.NoError(t, err)
		require.Equal(t, shape.String(), got.Shape.String())
		got = got.ConvertOrder(LittleEndian)
		for i := range count {
			at := i
			if fortran {
				at = 0
				for rest, d := i, len(shape)-1; d >= 0; rest, d = rest/int(shape[d]), d-1 {
					at = at*int(shape[d]) + rest%int(shape[d])
				}
			}
			want := slices.Clone(data[at*size:][:size])
			if big {
				slices.Reverse(want)
			}
			require.True(t, bytes.Equal(want, got.Data[i*size:][:size]), "element %d", i)
		}
		for _, other := range [][]byte{file[:len(file)-1], append(file, 0)} {
			_, err = ReadNPY(bytes.NewReader(other))
			require.Error(t, err)
		}
	})
}
