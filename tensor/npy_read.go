package tensor

import (
	"errors"
	"fmt"
	"io"
	"math"
)

// ReadNPY reads one array in NumPy's .npy format, versions 1 to 3, into new
// memory. The result is valid, has no name and is aligned for [View].
//
// Numbers keep the file's byte order, which the result states: call
// [Tensor.ConvertOrder] before viewing them. An array in Fortran order becomes
// row-major, and any non-zero bool becomes 1. Byte strings (S) and text (U)
// become [Bytes] without their trailing NULs, text as UTF-8. The dtypes "<V2"
// and ">V2", which NumPy writes for ml_dtypes.bfloat16, become [BF16]; plain
// void data is saved as "|V2" and is refused. So are object, structured,
// complex, datetime and long double arrays.
//
// ReadNPY reads r to its end, and fails if anything follows the array. The
// error for a file that ends early wraps [io.ErrUnexpectedEOF]. Memory grows
// with the bytes read, not with what the header claims. A header may have
// 10,000 bytes, as in NumPy, and an array of zero-width strings 2^20 elements.
func ReadNPY(r io.Reader) (Tensor, error) {
	t, err := readNPY(r)
	if err != nil {
		return Tensor{}, fmt.Errorf("npy: %w", err)
	}
	return t, nil
}

func readNPY(r io.Reader) (Tensor, error) {
	header, err := readNPYHeader(r)
	if err != nil {
		return Tensor{}, err
	}
	dtype, err := parseNPYType(header.descr)
	if err != nil {
		return Tensor{}, err
	}
	count, err := header.shape.Elements()
	if err != nil {
		return Tensor{}, err
	}
	size, fits := multiply(count, int64(dtype.itemBytes))
	if !fits || size > math.MaxInt {
		return Tensor{}, fmt.Errorf("dtype %q with shape %s overflows a byte length", header.descr, header.shape)
	}
	data, err := readGrowing(r, int(size), "data")
	if err != nil {
		return Tensor{}, err
	}
	if err := expectEnd(r); err != nil {
		return Tensor{}, err
	}
	if header.fortranOrder {
		data = toRowMajor(data, header.shape, dtype.itemBytes)
	}
	t := Tensor{DataType: dtype.dataType, Order: dtype.order, Shape: header.shape, Data: data}
	switch t.DataType {
	case Bool:
		for i, value := range data {
			data[i] = min(value, 1)
		}
	case Bytes:
		t.Order = NativeOrder
		t.Data, err = decodeNPYStrings(data, count, dtype)
	}
	return t, err
}

// readGrowing reads a part of the file into aligned memory without trusting its
// size: the buffer starts small and grows fourfold when it is full. The steps
// are counted back from size, so all the copies add up to a third of it.
func readGrowing(r io.Reader, size int, part string) ([]byte, error) {
	const firstStepBytes = 64 << 10
	shift := 0
	for size>>shift > firstStepBytes {
		shift += 2
	}
	var data []byte
	for ; shift >= 0; shift -= 2 {
		grown := alignedBytes(size >> shift)
		filled := copy(grown, data)
		data = grown
		n, err := io.ReadFull(r, data[filled:])
		if isEOF(err) {
			return nil, fmt.Errorf("file is truncated after %d of the %d bytes of its %s: %w",
				filled+n, size, part, io.ErrUnexpectedEOF)
		} else if err != nil {
			return nil, fmt.Errorf("reading the %s: %w", part, err)
		}
	}
	return data, nil
}

func expectEnd(r io.Reader) error {
	var extra [1]byte
	switch _, err := io.ReadFull(r, extra[:]); {
	case err == nil:
		return errors.New("more bytes follow the array: save each array to a file of its own")
	case errors.Is(err, io.EOF):
		return nil
	default:
		return fmt.Errorf("reading past the data: %w", err)
	}
}

func isEOF(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) }
