package tensor

import "fmt"

// DataType is the type of a tensor's elements. The zero value is not valid.
type DataType uint8

// The datatypes. Their values are part of the shared-memory format.
const (
	Bool DataType = iota + 1 // one byte, 0 or 1
	Uint8
	Uint16
	Uint32
	Uint64
	Int8
	Int16
	Int32
	Int64
	FP16 // IEEE 754 binary16
	FP32
	FP64
	Bytes // each element is a little-endian uint32 length, then that many bytes
	BF16  // the upper half of an FP32
)

var dataTypeNames = [...]string{
	Bool: "BOOL", Uint8: "UINT8", Uint16: "UINT16", Uint32: "UINT32", Uint64: "UINT64",
	Int8: "INT8", Int16: "INT16", Int32: "INT32", Int64: "INT64",
	FP16: "FP16", FP32: "FP32", FP64: "FP64", Bytes: "BYTES", BF16: "BF16",
}

var dataTypeSizes = [256]uint8{
	Bool: 1, Uint8: 1, Uint16: 2, Uint32: 4, Uint64: 8, Int8: 1, Int16: 2, Int32: 4, Int64: 8,
	FP16: 2, FP32: 4, FP64: 8, BF16: 2,
}

// Valid reports whether d is one of the datatypes.
func (d DataType) Valid() bool { return d >= Bool && d <= BF16 }

// Size returns the bytes in one element, or 0 for [Bytes], whose elements vary.
func (d DataType) Size() int { return int(dataTypeSizes[d]) }

// String returns the datatype's name in the KServe protocol, such as "FP32".
func (d DataType) String() string {
	if !d.Valid() {
		return fmt.Sprintf("DataType(%d)", uint8(d))
	}
	return dataTypeNames[d]
}
