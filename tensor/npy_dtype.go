package tensor

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

const (
	// maxNPYItemBytes is the widest string that NumPy can hold.
	maxNPYItemBytes = math.MaxInt32
	// codePointBytes is the size of one character of a U string.
	codePointBytes = 4
)

// npyCodes holds NumPy's kind and size for each fixed-size datatype.
var npyCodes = [...]string{
	Bool: "b1", Uint8: "u1", Uint16: "u2", Uint32: "u4", Uint64: "u8",
	Int8: "i1", Int16: "i2", Int32: "i4", Int64: "i8",
	FP16: "f2", FP32: "f4", FP64: "f8", BF16: "V2",
}

// npyType is a NumPy dtype that has a counterpart among the datatypes.
type npyType struct {
	dataType  DataType
	order     ByteOrder
	itemBytes int
	// unicode marks strings of UTF-32 (U) rather than of bytes (S).
	unicode bool
}

// descr returns the dtype as a header spells it. It knows no U strings, which
// are never written.
func (d npyType) descr() string {
	switch {
	case d.dataType == Bytes:
		return "|S" + strconv.Itoa(d.itemBytes)
	case d.itemBytes == 1:
		return "|" + npyCodes[d.dataType]
	case d.order == BigEndian:
		return ">" + npyCodes[d.dataType]
	default:
		return "<" + npyCodes[d.dataType]
	}
}

// parseNPYType parses a descr such as "<f4": byte order, kind and size.
func parseNPYType(descr string) (npyType, error) {
	code, order := descr, ByteOrder(0)
	if descr != "" {
		switch descr[0] {
		case '<':
			code, order = descr[1:], LittleEndian
		case '>':
			code, order = descr[1:], BigEndian
		case '|', '=':
			code = descr[1:]
		}
	}
	dtype, err := parseNPYCode(code)
	switch {
	case err != nil:
	case !dtype.unicode && dtype.dataType.Size() <= 1:
		dtype.order = NativeOrder
	case order.valid():
		dtype.order = order
	case dtype.dataType == BF16:
		// NumPy states a byte order for ml_dtypes.bfloat16, and never for void.
		err = errors.New("void data has no datatype: if it is BF16, save a.view(ml_dtypes.bfloat16)")
	default:
		err = errors.New("its byte order is not stated")
	}
	if err != nil {
		return npyType{}, fmt.Errorf("dtype %q is not supported: %w", descr, err)
	}
	return dtype, nil
}

// parseNPYCode parses the kind and size of a descr.
func parseNPYCode(code string) (npyType, error) {
	if code == "" {
		return npyType{}, errNoDataType
	}
	if index := slices.Index(npyCodes[:], code); index >= 0 {
		return npyType{dataType: DataType(index), itemBytes: DataType(index).Size()}, nil
	}
	if code[0] != 'S' && code[0] != 'U' {
		return npyType{}, refuseNPYCode(code)
	}
	dtype := npyType{dataType: Bytes, unicode: code[0] == 'U'}
	width, err := strconv.ParseUint(code[1:], 10, 32)
	if dtype.unicode {
		width *= codePointBytes
	}
	if err != nil || width > maxNPYItemBytes {
		return npyType{}, fmt.Errorf("the width of a string must be from 0 to %d bytes", maxNPYItemBytes)
	}
	dtype.itemBytes = int(width)
	return dtype, nil
}

var errNoDataType = errors.New("no datatype matches it")

// refuseNPYCode says why a dtype has no datatype, and what to save instead.
func refuseNPYCode(code string) error {
	switch {
	case strings.HasPrefix(code, "O"):
		return errors.New("the array holds pickled Python objects: " +
			"save strings as numpy.array(a.tolist(), dtype=bytes) or dtype=str, and numbers with a numeric dtype")
	case strings.HasPrefix(code, "c"):
		return errors.New("complex numbers have no datatype: save a.real and a.imag")
	case strings.HasPrefix(code, "M"), strings.HasPrefix(code, "m"):
		return errors.New("datetimes and timedeltas have no datatype: save a.astype(numpy.int64)")
	case code == "f12", code == "f16":
		return errors.New("long double has no datatype: save a.astype(numpy.float64)")
	case strings.HasPrefix(code, "V"):
		return errors.New("void data has no datatype: convert or view it as a numeric dtype")
	default:
		return errNoDataType
	}
}
