package supervisor

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/tensorduct/tensorduct/internal/janitor"
)

// tempDir returns $TMPDIR, and makes the directory again if a cleaner has removed it.
func tempDir() (string, error) {
	dir, err := filepath.Abs(os.TempDir())
	if err != nil {
		return "", err
	}
	return dir, os.MkdirAll(dir, 0o700)
}

// namelessFile returns an empty file that no cleaner can reach, and that is gone once it is closed.
func namelessFile() (*os.File, error) {
	dir, err := tempDir()
	if err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(dir, "tensorduct-")
	if err == nil {
		_ = os.Remove(file.Name()) // a cleaner may have been quicker
	}
	return file, err
}

// folder is a directory in $TMPDIR.
type folder struct {
	path    string
	handle  *os.File // tells the directory from another that someone has made under the same name
	dismiss janitor.Dismiss
}

func newFolder(prefix string) (*folder, error) {
	dir, err := tempDir()
	if err != nil {
		return nil, err
	}
	path, err := os.MkdirTemp(dir, prefix)
	if err != nil {
		return nil, err
	}
	handle, err := os.Open(path)
	if err != nil {
		return nil, errors.Join(err, os.Remove(path))
	}
	_ = unix.Flock(int(handle.Fd()), unix.LOCK_SH|unix.LOCK_NB) // systemd-tmpfiles spares a locked directory
	return &folder{path, handle, guardFolder(path)}, nil
}

func (f *folder) exists() bool {
	held, heldErr := f.handle.Stat()
	named, namedErr := os.Lstat(f.path)
	return heldErr == nil && namedErr == nil && os.SameFile(held, named)
}

func (f *folder) remove() {
	defer f.dismiss()
	defer f.handle.Close()
	if !f.exists() || os.RemoveAll(f.path) == nil {
		return
	}
	// An archive can have directories that their owner may not write.
	_ = filepath.WalkDir(f.path, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
	_ = os.RemoveAll(f.path)
}

// bundle is files that processes need in $TMPDIR. The files are unpacked at their first use,
// and again if any file has gone. A bundle is safe for concurrent use.
type bundle struct {
	prefix string
	unpack func(dir string) error

	mu      sync.Mutex
	current *unpacking // nil before the first use
}

// unpacking is one copy of a bundle's files.
type unpacking struct {
	*folder
	files []string
	users int // the bundle counts as a user of its current copy
}

// use returns a directory that has every file. The directory is not removed before done is called.
func (b *bundle) use() (dir string, done func(), err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.current != nil && !b.current.complete() {
		b.current.leave()
		b.current = nil
	}
	if b.current == nil {
		b.current, err = b.newUnpacking()
		if err != nil {
			return "", nil, err
		}
	}
	used := b.current
	used.users++
	return used.path, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		used.leave()
	}, nil
}

func (b *bundle) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.current != nil {
		b.current.leave()
		b.current = nil
	}
}

func (b *bundle) newUnpacking() (*unpacking, error) {
	folder, err := newFolder(b.prefix)
	if err != nil {
		return nil, err
	}
	u := &unpacking{folder: folder, users: 1}
	err = b.unpack(folder.path)
	if err == nil {
		err = filepath.WalkDir(folder.path, func(path string, _ fs.DirEntry, err error) error {
			u.files = append(u.files, path)
			return err
		})
	}
	if err != nil {
		folder.remove()
		return nil, err
	}
	return u, nil
}

func (u *unpacking) complete() bool {
	for _, path := range u.files {
		if _, err := os.Lstat(path); err != nil {
			return false
		}
	}
	return u.exists()
}

func (u *unpacking) leave() {
	u.users--
	if u.users == 0 {
		u.remove()
	}
}

// cleanups give back the files that a process has used, once the process has ended.
type cleanups []func()

func (c *cleanups) add(f func()) { *c = append(*c, f) }

func (c *cleanups) run() {
	for _, f := range *c {
		f()
	}
}
