package shm

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// HeaderSize is the number of bytes at the start of a segment that describe it.
const HeaderSize = 64

// The header: magic, byte-order mark, format version, size, then zeros. The mark
// is in the creator's order; the other fields are little-endian.
const (
	magic         = "TENSDUCT"
	orderMark     = 0x01020304
	formatVersion = 1

	orderMarkOffset = 8
	versionOffset   = 12
	sizeOffset      = 16
)

// Reasons for which [Open] refuses a file. Test for them with [errors.Is].
var (
	// ErrNotSealed means that the file could shrink, and so fault its readers.
	ErrNotSealed = errors.New("not a memfd sealed against shrinking and growing")
	// ErrBadHeader means that the file is not a segment.
	ErrBadHeader = errors.New("bad segment header")
	// ErrVersion means that the segment has a format that this package does not know.
	ErrVersion = errors.New("unsupported segment format version")
)

func writeHeader(segment []byte) {
	copy(segment, magic)
	binary.NativeEndian.PutUint32(segment[orderMarkOffset:], orderMark)
	binary.LittleEndian.PutUint32(segment[versionOffset:], formatVersion)
	binary.LittleEndian.PutUint64(segment[sizeOffset:], uint64(len(segment)))
}

func checkHeader(header [HeaderSize]byte, fileBytes int64) error {
	if got := string(header[:len(magic)]); got != magic {
		return fmt.Errorf("%w: magic is %q, not %q", ErrBadHeader, got, magic)
	}
	mark := header[orderMarkOffset:versionOffset]
	if binary.LittleEndian.Uint32(mark) != orderMark && binary.BigEndian.Uint32(mark) != orderMark {
		return fmt.Errorf("%w: byte-order mark is % x", ErrBadHeader, mark)
	}
	if version := binary.LittleEndian.Uint32(header[versionOffset:]); version != formatVersion {
		return fmt.Errorf("%w: %d, this build reads %d", ErrVersion, version, formatVersion)
	}
	if size := binary.LittleEndian.Uint64(header[sizeOffset:]); size != uint64(fileBytes) {
		return fmt.Errorf("%w: it states %d bytes, the file has %d", ErrBadHeader, size, fileBytes)
	}
	return nil
}
