package main

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/tensorduct/tensorduct/tensor"
)

// destination is where one array goes.
type destination struct {
	path     string      // as the user knows it
	resolved string      // absolute and free of symbolic links, unless it is a stream
	existing fs.FileInfo // nil for a new file
	stream   bool        // a pipe or a device, which is written to and never replaced
	stdout   bool        // a stream that is this process's standard output
}

func findDestination(path string) (destination, error) {
	to := destination{path: path, resolved: path}
	info, err := os.Stat(path)
	if err == nil {
		if info.IsDir() {
			return to, unix.EISDIR
		}
		stdout, err := os.Stdout.Stat()
		to.existing, to.stdout = info, err == nil && os.SameFile(info, stdout)
		if to.stream = to.stdout || !info.Mode().IsRegular(); to.stream {
			return to, nil
		}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return to, err
	}
	to.resolved, err = resolvePath(path)
	return to, err
}

// resolvePath follows symbolic links to a file that need not exist. It cleans no
// path until its links are gone, because ".." after a link is not lexical.
func resolvePath(path string) (string, error) {
	const mostLinks = 40 // as in Linux
	dir, err := os.Getwd()
	if err != nil && !filepath.IsAbs(path) {
		return "", err
	}
	for range mostLinks {
		if !filepath.IsAbs(path) {
			path = dir + "/" + path
		}
		parent, name := filepath.Split(path)
		if dir, err = filepath.EvalSymlinks(parent); err != nil {
			return "", err
		}
		resolved := filepath.Join(dir, name)
		if path, err = os.Readlink(resolved); err != nil {
			return resolved, nil
		}
	}
	return "", unix.ELOOP
}

// check reports whether the destination could be written, and leaves no trace.
func (d destination) check() error {
	if d.existing != nil && !d.stdout {
		if err := unix.Access(d.path, unix.W_OK); err != nil {
			return err
		}
	}
	if d.stream {
		return nil
	}
	file, err := d.createTemporary()
	if err != nil {
		return err
	}
	return errors.Join(file.Close(), os.Remove(file.Name()))
}

// createTemporary makes a file beside the destination, with the permissions of
// the file that it is to replace or else those of any new file.
func (d destination) createTemporary() (*os.File, error) {
	name := filepath.Join(filepath.Dir(d.resolved), ".tensorduct-"+rand.Text())
	if d.existing == nil {
		return os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	}
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		_ = file.Chmod(d.existing.Mode().Perm()) // some file systems have no permissions
	}
	return file, err
}

// outputFiles holds the files of a call under temporary names until all are
// whole, so that a failure leaves the files that were there as they were.
type outputFiles struct {
	staged  []stagedFile
	streams map[string]*os.File // open until the end, since a pipe's reader stops at the first close
}

type stagedFile struct{ temporary, final string }

func (f *outputFiles) write(to destination, t tensor.Tensor) error {
	if to.stream {
		stream, err := f.stream(to)
		if err != nil {
			return err
		}
		return tensor.WriteNPY(stream, t)
	}
	file, err := to.createTemporary()
	if err != nil {
		return err
	}
	defer file.Close()
	f.staged = append(f.staged, stagedFile{file.Name(), to.resolved})
	if err := tensor.WriteNPY(file, t); err != nil {
		return err
	}
	if to.existing != nil { // a crash must leave the old contents or the new
		if err := file.Sync(); err != nil {
			return err
		}
	}
	return file.Close()
}

func (f *outputFiles) stream(to destination) (*os.File, error) {
	if to.stdout {
		return os.Stdout, nil
	}
	if f.streams[to.path] == nil {
		file, err := os.OpenFile(to.path, os.O_WRONLY, 0)
		if err != nil {
			return nil, err
		}
		if f.streams == nil {
			f.streams = map[string]*os.File{}
		}
		f.streams[to.path] = file
	}
	return f.streams[to.path], nil
}

// commit gives the files their names.
func (f *outputFiles) commit() error {
	for ; len(f.staged) > 0; f.staged = f.staged[1:] {
		if err := os.Rename(f.staged[0].temporary, f.staged[0].final); err != nil {
			return err
		}
	}
	return nil
}

// discard removes what was not committed, and closes the streams.
func (f *outputFiles) discard() {
	for _, file := range f.staged {
		_ = os.Remove(file.temporary)
	}
	for _, stream := range f.streams {
		_ = stream.Close()
	}
}

// withoutPath drops the path from a file's error: it may be a temporary one.
func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
