package supervisor

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/tensorduct/tensorduct/internal/repository"
)

// What a snapshot may cost. Files past these limits are only watched.
const (
	maxCopiedCodeBytes = 256 << 20
	maxCopiedDataBytes = 64 << 20
	maxCopiedFileBytes = 1 << 20 // of one file that is not Python source
	maxHeldFiles       = 128
)

// snapshot keeps a model's files as a load found them, so that a restart runs what was
// serving. Python source and small files are copied. A large file is held open, which keeps
// the contents through a deletion or a replacement, though not through a write in place.
type snapshot struct {
	model   *repository.Model
	entries []keptEntry
	copies  *os.File // one after another
}

type keptEntry struct {
	listed
	copied *io.SectionReader // nil unless the file is in snapshot.copies
	held   *os.File          // nil unless the file is held open
}

func takeSnapshot(model *repository.Model, listing []listed) (*snapshot, error) {
	copies, err := namelessFile()
	if err != nil {
		return nil, err
	}
	s := &snapshot{model: model, copies: copies}
	var codeBytes, dataBytes int64
	heldFiles := 0
	for _, entry := range listing {
		kept, size := keptEntry{listed: entry}, entry.stamp.sizeBytes
		switch {
		case entry.kind != plainFile:
		case isPython(entry.path) && codeBytes+size <= maxCopiedCodeBytes:
			codeBytes += size
			kept.copied, err = s.copyIn(entry.path)
		case size <= maxCopiedFileBytes && dataBytes+size <= maxCopiedDataBytes:
			dataBytes += size
			kept.copied, err = s.copyIn(entry.path)
		case heldFiles < maxHeldFiles:
			heldFiles++
			kept.held, _ = os.Open(s.original(entry.path)) // the model cannot read the file either
		}
		if err != nil {
			s.close()
			return nil, fmt.Errorf("saving %q for restarts: %w", s.original(entry.path), err)
		}
		s.entries = append(s.entries, kept)
	}
	return s, nil
}

func isPython(path string) bool { return filepath.Ext(path) == ".py" }

func (s *snapshot) original(path string) string { return filepath.Join(s.model.Dir, path) }

// copyIn returns nil for a file that cannot be opened, which the model cannot read either.
func (s *snapshot) copyIn(path string) (*io.SectionReader, error) {
	source, err := os.Open(s.original(path))
	if err != nil {
		return nil, nil
	}
	defer source.Close()
	offset, err := s.copies.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil, err
	}
	size, err := io.Copy(s.copies, source)
	return io.NewSectionReader(s.copies, offset, size), err
}

func (s *snapshot) close() {
	_ = s.copies.Close()
	for _, entry := range s.entries {
		if entry.held != nil {
			_ = entry.held.Close()
		}
	}
}

// changes returns the files that have been edited or deleted. The config is left
// out, since a process gets its config from the daemon.
func (s *snapshot) changes() (paths []string) {
	for _, entry := range s.entries {
		if entry.kind == plainFile && entry.path != "config.pbtxt" && !s.unchanged(entry) {
			paths = append(paths, entry.path)
		}
	}
	return paths
}

func (s *snapshot) unchanged(entry keptEntry) bool {
	info, err := os.Stat(s.original(entry.path))
	switch {
	case err != nil || !info.Mode().IsRegular() || info.Size() != entry.stamp.sizeBytes:
		return false
	case stampOf(info) == entry.stamp:
		return true
	case entry.copied == nil:
		return unwritten(stampOf(info), entry.stamp)
	}
	now, nowErr := os.ReadFile(s.original(entry.path))
	then, thenErr := io.ReadAll(entry.contents())
	return nowErr == nil && thenErr == nil && bytes.Equal(now, then)
}

// unwritten allows for a change of a file's links or permissions.
func unwritten(now, then stamp) bool {
	now.changed = then.changed
	return now == then
}

// contents returns nil if the file was not kept, or has been written in place.
func (e keptEntry) contents() io.Reader {
	if e.copied != nil {
		return io.NewSectionReader(e.copied, 0, e.copied.Size())
	} else if e.held == nil {
		return nil
	} else if info, err := e.held.Stat(); err != nil || !unwritten(stampOf(info), e.stamp) {
		return nil
	}
	return io.NewSectionReader(e.held, 0, e.stamp.sizeBytes)
}

// restore makes the model's directory, as loaded, inside parent, and returns the new path.
// Large files that have not changed are links, and so is what lies beside the model.
func (s *snapshot) restore(parent string, changes []string) (string, error) {
	dir := filepath.Join(parent, s.model.Name)
	for _, entry := range s.entries {
		target := filepath.Join(dir, entry.path)
		var err error
		switch {
		case entry.kind == directory:
			err = os.Mkdir(target, 0o700)
		case entry.copied != nil || slices.Contains(changes, entry.path):
			err = entry.writeTo(target)
		default:
			err = os.Symlink(s.original(entry.path), target)
		}
		if err != nil {
			return "", fmt.Errorf("restoring %q as it was loaded: %w", s.original(entry.path), err)
		}
	}
	neighbours, _ := os.ReadDir(filepath.Dir(s.model.Dir)) // the repository may be gone
	for _, neighbour := range neighbours {
		_ = os.Symlink(s.original("../"+neighbour.Name()), filepath.Join(parent, neighbour.Name())) // Symlink fails for the model itself
	}
	return dir, nil
}

func (e keptEntry) writeTo(path string) error {
	contents := e.contents()
	if contents == nil {
		return errors.New("it has been overwritten, and was too large to keep a copy of; load the model again")
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, e.mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, contents)
	return errors.Join(err, file.Close())
}
