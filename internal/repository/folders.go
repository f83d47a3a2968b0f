package repository

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// droppings are the directories that tools and file systems leave beside models, besides hidden ones.
var droppings = []string{"__pycache__", "__MACOSX", "lost+found", "@eaDir", "#recycle", "#snapshot", "$RECYCLE.BIN", "System Volume Information"}

// entry is something in a directory, with links followed.
type entry struct {
	name, path string
	info       fs.FileInfo // nil if err is set
	err        error       // why it cannot be followed
}

func (e entry) isDir() bool { return e.err == nil && e.info.IsDir() }

// list leaves out what is hidden, such as the "..data" that Kubernetes' links lead into, and droppings.
func list(dir string) ([]entry, error) {
	found, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var entries []entry
	for _, file := range found {
		e := entry{name: file.Name(), path: filepath.Join(dir, file.Name())}
		if strings.HasPrefix(e.name, ".") || slices.Contains(droppings, e.name) {
			continue
		}
		e.info, e.err = follow(e.path)
		if !errors.Is(e.err, errAbsent) { // or it has just been removed
			entries = append(entries, e)
		}
	}
	return entries, nil
}
