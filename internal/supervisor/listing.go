package supervisor

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"github.com/tensorduct/tensorduct/internal/repository"
)

// maxListed is about how many of a model's files are listed. Further directories are not opened.
const maxListed = 20_000

// stamp changes whenever its file is written or replaced.
type stamp struct {
	device, inode     uint64
	sizeBytes         int64
	modified, changed syscall.Timespec
}

func stampOf(info fs.FileInfo) stamp {
	s := info.Sys().(*syscall.Stat_t)
	return stamp{s.Dev, s.Ino, s.Size, s.Mtim, s.Ctim}
}

// entryKind says how much a listing knows of an entry.
type entryKind int

const (
	plainFile  entryKind = iota
	directory            // whose entries are listed too
	unexplored           // any other directory, or a special file
)

// listed is one entry under a model's directory. Links are followed.
type listed struct {
	path  string // from the model's directory
	kind  entryKind
	mode  fs.FileMode
	stamp stamp // of a plain file
}

// listFiles lists a model's directory, each directory before its entries. The model's
// Python environment, and the versions that are not served, stay unexplored.
func listFiles(model *repository.Model) []listed {
	root, err := os.Stat(model.Dir)
	if err != nil {
		return nil
	}
	environment, _ := os.Stat(model.Environment())
	entries := []listed{{path: ".", kind: directory}}
	ancestors := map[string][]fs.FileInfo{".": {root}} // by directory, to stop at a link that leads up
	for i := 0; i < len(entries); i++ {
		parent := entries[i].path
		if entries[i].kind != directory {
			continue
		}
		children, err := os.ReadDir(filepath.Join(model.Dir, parent))
		if err != nil || i > 0 && len(entries)+len(children) > maxListed {
			entries[i].kind = unexplored
			continue
		}
		for _, child := range children {
			path := filepath.Join(parent, child.Name())
			info, err := os.Stat(filepath.Join(model.Dir, path))
			if err != nil || child.Name() == "__pycache__" {
				continue
			}
			entry := listed{path: path, kind: unexplored}
			isThis := func(other fs.FileInfo) bool { return os.SameFile(info, other) }
			if info.Mode().IsRegular() {
				entry = listed{path, plainFile, info.Mode().Perm(), stampOf(info)}
			} else if info.IsDir() && !isThis(environment) && !isIdleVersion(model, path) && !slices.ContainsFunc(ancestors[parent], isThis) {
				entry.kind = directory
				ancestors[path] = append(slices.Clone(ancestors[parent]), info)
			}
			entries = append(entries, entry)
		}
	}
	return entries
}

func isIdleVersion(model *repository.Model, path string) bool {
	number, err := strconv.ParseInt(path, 10, 64)
	return err == nil && !slices.Contains(model.Versions, number)
}
