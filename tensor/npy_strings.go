package tensor

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"unicode/utf8"
)

// maxZeroWidthStrings bounds an S0 or U0 array, whose elements take memory
// though they take no room in the file.
const maxZeroWidthStrings = 1 << 20

// decodeNPYStrings turns count fixed-width strings into the data of a BYTES
// tensor. It measures them first, so that it allocates the result once.
func decodeNPYStrings(items []byte, count int64, dtype npyType) ([]byte, error) {
	if dtype.itemBytes == 0 {
		if count > maxZeroWidthStrings {
			return nil, fmt.Errorf("array has %d zero-width strings, the limit is %d", count, maxZeroWidthStrings)
		}
		return make([]byte, count*prefixBytes), nil
	}
	if dtype.unicode {
		if dtype.order != NativeOrder {
			Swap(items, items, codePointBytes)
		}
		for i := range int(count) {
			if err := narrowToUTF8(items[i*dtype.itemBytes:][:dtype.itemBytes]); err != nil {
				return nil, fmt.Errorf("string %d: %w", i, err)
			}
		}
	}
	element := func(i int) []byte { return bytes.TrimRight(items[i*dtype.itemBytes:][:dtype.itemBytes], "\x00") }
	size := count * prefixBytes
	for i := range int(count) {
		size += int64(len(element(i)))
	}
	if size > math.MaxInt {
		return nil, fmt.Errorf("%d bytes of strings overflow a byte length", size)
	}
	data := make([]byte, 0, size)
	for i := range int(count) {
		data = appendString(data, element(i))
	}
	return data, nil
}

// narrowToUTF8 rewrites native UTF-32 in place as UTF-8, padded with NULs. No
// character grows, so the writing never overtakes the reading.
func narrowToUTF8(item []byte) error {
	size := 0
	for offset := 0; offset < len(item); offset += codePointBytes {
		codePoint := binary.NativeEndian.Uint32(item[offset:])
		if !utf8.ValidRune(rune(codePoint)) {
			return fmt.Errorf("code point U+%04X is not valid in UTF-8", codePoint)
		}
		size += utf8.EncodeRune(item[size:], rune(codePoint))
	}
	clear(item[size:])
	return nil
}

// npyStringWidth returns the width of the S dtype that holds a BYTES tensor,
// which is at least 1, as in NumPy. It fails if the dtype would lose data.
func npyStringWidth(t Tensor) (int, error) {
	width, index := 1, 0
	err := t.eachString(func(start, end int) error {
		if end-start > maxNPYItemBytes {
			return fmt.Errorf("BYTES element %d has %d bytes, NumPy's limit is %d", index, end-start, maxNPYItemBytes)
		}
		if end > start && t.Data[end-1] == 0 {
			return fmt.Errorf("BYTES element %d ends in a NUL byte, which NumPy's strings cannot keep", index)
		}
		width = max(width, end-start)
		index++
		return nil
	})
	return width, err
}

// writeNPYStrings streams the elements of a BYTES tensor, each padded to width.
func writeNPYStrings(w io.Writer, t Tensor, width int) error {
	const bufferBytes = 64 << 10
	buffered := bufio.NewWriterSize(w, bufferBytes)
	padding := make([]byte, min(width, bufferBytes))
	err := t.eachString(func(start, end int) error {
		_, err := buffered.Write(t.Data[start:end])
		for missing := width - (end - start); missing > 0 && err == nil; missing -= len(padding) {
			_, err = buffered.Write(padding[:min(missing, len(padding))])
		}
		return err
	})
	if err != nil {
		return err
	}
	return buffered.Flush()
}
