package tensor

import (
	"fmt"
	"io"
)

// WriteNPY writes t in NumPy's .npy format, with the bytes that numpy.save
// would write for the same array. It keeps t's byte order and drops its name.
//
// [BF16] is written as "<V2" or ">V2", which NumPy loads as void data: call
// view(ml_dtypes.bfloat16) on it, and then byteswap() if the order is not the
// host's. [Bytes] is written as byte strings (S), each padded in the file to
// the longest. NumPy strips trailing NULs from those, so an element that ends
// in one is an error.
//
// WriteNPY checks t before it writes anything, and uses a fixed amount of memory.
func WriteNPY(w io.Writer, t Tensor) error {
	if err := t.Validate(); err != nil {
		return fmt.Errorf("npy: %w", err)
	}
	if err := writeNPY(w, t); err != nil {
		return fmt.Errorf("npy: %w", t.named(err))
	}
	return nil
}

func writeNPY(w io.Writer, t Tensor) error {
	dtype := npyType{dataType: t.DataType, order: t.Order, itemBytes: t.DataType.Size()}
	if t.DataType == Bytes {
		var err error
		if dtype.itemBytes, err = npyStringWidth(t); err != nil {
			return err
		}
	}
	if _, err := w.Write(formatNPYHeader(dtype.descr(), t.Shape)); err != nil {
		return err
	}
	if t.DataType == Bytes {
		return writeNPYStrings(w, t, dtype.itemBytes)
	}
	_, err := w.Write(t.Data)
	return err
}
