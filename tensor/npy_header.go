package tensor

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
)

// A .npy file starts with the magic string, two version bytes, the header's
// length and the header, which is a Python dict.
const (
	npyMagic = "\x93NUMPY"
	// maxNPYHeaderBytes is NumPy's own default limit.
	maxNPYHeaderBytes = 10000
	// npyAlignBytes is the multiple to which NumPy pads all of the above.
	npyAlignBytes = 64
	// npyGrowthDigits is the room that NumPy leaves for the first dimension,
	// so that a file can be appended to in place.
	npyGrowthDigits = 21
)

type npyHeader struct {
	descr        string
	fortranOrder bool
	shape        Shape
}

// readNPYHeader reads r up to the first byte of the array's data.
func readNPYHeader(r io.Reader) (npyHeader, error) {
	if err := readNPYMagic(r); err != nil {
		return npyHeader{}, err
	}
	version, err := readGrowing(r, 2, "version")
	if err != nil {
		return npyHeader{}, err
	}
	major, minor := version[0], version[1]
	if major < 1 || major > 3 || minor != 0 {
		return npyHeader{}, fmt.Errorf("format version is %d.%d, not 1.0, 2.0 or 3.0", major, minor)
	}
	lengthBytes := 4
	if major == 1 {
		lengthBytes = 2
	}
	length, err := readGrowing(r, lengthBytes, "header length")
	if err != nil {
		return npyHeader{}, err
	}
	size := binary.LittleEndian.Uint32(append(length, 0, 0))
	if size > maxNPYHeaderBytes {
		return npyHeader{}, fmt.Errorf("header has %d bytes, the limit is %d: only a structured array needs more",
			size, maxNPYHeaderBytes)
	}
	text, err := readGrowing(r, int(size), "header")
	if err != nil {
		return npyHeader{}, err
	}
	// Version 3 differs from 2 in its text encoding, which shows only in the
	// field names of structured arrays.
	return parseNPYHeader(string(text))
}

func readNPYMagic(r io.Reader) error {
	var buffer [len(npyMagic)]byte
	n, err := io.ReadFull(r, buffer[:])
	switch start := string(buffer[:n]); {
	case start == npyMagic:
		return nil
	case err != nil && !isEOF(err):
		return fmt.Errorf("reading the magic string: %w", err)
	case start == "":
		return fmt.Errorf("file is empty: %w", io.ErrUnexpectedEOF)
	case strings.HasPrefix(npyMagic, start):
		return fmt.Errorf("file is truncated within its magic string: %w", io.ErrUnexpectedEOF)
	case strings.HasPrefix(start, "PK\x03\x04"), strings.HasPrefix(start, "PK\x05\x06"):
		return errors.New("file is a zip archive such as .npz: unzip it, or save one array with numpy.save")
	default:
		return fmt.Errorf("not a .npy file: it starts with %q, not %q", start, npyMagic)
	}
}

// formatNPYHeader returns all that comes before a row-major array's data. It
// uses version 1, in which every shape up to [MaxRank] fits.
func formatNPYHeader(descr string, shape Shape) []byte {
	dims := make([]string, len(shape))
	for i, dim := range shape {
		dims[i] = strconv.FormatInt(dim, 10)
	}
	tuple := strings.Join(dims, ", ")
	if len(dims) == 1 {
		tuple += ","
	}
	text := fmt.Sprintf("{'descr': '%s', 'fortran_order': False, 'shape': (%s), }", descr, tuple)
	if len(dims) > 0 {
		text += strings.Repeat(" ", npyGrowthDigits-len(dims[0]))
	}
	const start = npyMagic + "\x01\x00"
	unpadded := len(start) + 2 + len(text) + len("\n")
	text += strings.Repeat(" ", npyAlignBytes-unpadded%npyAlignBytes) + "\n"
	return append(binary.LittleEndian.AppendUint16([]byte(start), uint16(len(text))), text...)
}
