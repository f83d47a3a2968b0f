package repository

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// lfsSignature is how the placeholder starts that Git LFS leaves for a file that it has not fetched.
const lfsSignature = "version https://git-lfs.github.com/spec/"

var (
	errAbsent     = errors.New("there is no file")
	errLFSPointer = errors.New("is a Git LFS pointer, not the file itself; run git lfs pull")
)

// follow is [os.Stat] with errors that say what to mend. Only a path with nothing at all
// in its place gives errAbsent.
func follow(path string) (fs.FileInfo, error) {
	info, err := os.Stat(path)
	if err == nil {
		return info, nil
	}
	if target, linkErr := os.Readlink(path); linkErr == nil {
		return nil, fmt.Errorf("%q is a link to %q, which cannot be followed: %w", path, target, errors.Unwrap(err))
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return nil, unreadable(path, err)
	}
	if other := misspelling(path); other != "" {
		return nil, fmt.Errorf("%w %q, but there is %q; rename it", errAbsent, path, other)
	}
	return nil, fmt.Errorf("%w %q", errAbsent, path)
}

func unreadable(path string, err error) error {
	var pathErr *fs.PathError
	if errors.As(err, &pathErr) {
		err = pathErr.Err
	}
	return fmt.Errorf("%q cannot be read by user %d: %w", path, os.Geteuid(), err)
}

// misspelling returns the name of a neighbour that differs from a missing file only in
// case, in spaces around it, or in the ".txt" that some editors add.
func misspelling(path string) string {
	entries, _ := os.ReadDir(filepath.Dir(path)) // without them there is no hint
	for _, entry := range entries {
		name, wanted := strings.TrimSpace(entry.Name()), filepath.Base(path)
		if strings.EqualFold(name, wanted) || strings.EqualFold(name, wanted+".txt") {
			return entry.Name()
		}
	}
	return ""
}

// statFile fails unless path is an ordinary file. To open a pipe would wait for a writer.
func statFile(path string) (fs.FileInfo, error) {
	info, err := follow(path)
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		// A container's runtime makes one when the file that it is to mount is missing.
		return nil, fmt.Errorf("%q is a directory, not a file", path)
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%q is a pipe, a socket or a device, not a file", path)
	}
	return info, nil
}

func isFile(path string) bool {
	_, err := statFile(path)
	return err == nil
}

// checkFile returns the size of a file that can be read. With errLFSPointer, it returns the pointer's size.
func checkFile(path string) (sizeBytes int64, err error) {
	info, err := statFile(path)
	if err != nil {
		return 0, err
	}
	file, err := os.Open(path)
	if err != nil {
		return 0, unreadable(path, err)
	}
	defer file.Close()
	start, err := io.ReadAll(io.LimitReader(file, int64(len(lfsSignature))))
	if err != nil {
		return 0, unreadable(path, err)
	}
	if string(start) == lfsSignature {
		return info.Size(), fmt.Errorf("%q %w", path, errLFSPointer)
	}
	return info.Size(), nil
}

// readText returns a file's bytes, less any byte order mark. UTF-16 that has the mark comes as UTF-8.
func readText(path string, maxBytes int64) ([]byte, error) {
	sizeBytes, err := checkFile(path)
	if err != nil {
		return nil, err
	}
	if sizeBytes > maxBytes {
		return nil, fmt.Errorf("%q has %d bytes, the limit is %d", path, sizeBytes, maxBytes)
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, unreadable(path, err)
	}
	text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	return text, err
}

var errNUL = errors.New("has a NUL byte, so the file is damaged, binary, or UTF-16 with no byte order mark; save the file as UTF-8")

// checkText names the first line that has a NUL or, failing that, is not UTF-8. Lines end in "\n".
func checkText(text []byte) error {
	if before, _, found := bytes.Cut(text, []byte{0}); found {
		return fmt.Errorf("line %d %w", 1+bytes.Count(before, []byte("\n")), errNUL)
	}
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if !utf8.Valid(line) {
			return fmt.Errorf("line %d, %.80q, is not UTF-8; save the file as UTF-8", number, bytes.TrimSpace(line))
		}
	}
	return nil
}
