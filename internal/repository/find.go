package repository

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// Override is what a client sends with a load, in place of what a repository has.
type Override struct {
	Config string            // as JSON
	Files  map[string][]byte // by path; with any, they are the model's whole directory
}

// Names lists the models in the repositories.
func Names(repositories []string) (names []string, err error) {
	for _, repository := range repositories {
		found, err := subdirectories(repository)
		if err != nil {
			return nil, fmt.Errorf("model repository: %w", err)
		}
		names = append(names, found...)
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// Find is [Scan] for one model. Follow it with [Model.Discard].
func Find(repositories []string, name string, gpus int, override Override) (*Model, error) {
	if len(override.Files) > 0 {
		return fromFiles(name, gpus, override)
	}
	models, err := scanWith(repositories, func(other, dir string) *Model {
		if other != name {
			return nil
		}
		return read(name, dir, gpus, override.Config)
	})
	if err != nil {
		return nil, err
	} else if len(models) == 0 {
		return nil, fmt.Errorf("model %.255q is in none of %q", name, repositories)
	}
	return models[0], nil
}

func fromFiles(name string, gpus int, override Override) (*Model, error) {
	if override.Config == "" {
		return nil, errors.New(`a load with files needs the parameter "config" too`)
	}
	dir, err := os.MkdirTemp("", "tensorduct-model-")
	if err != nil {
		return nil, err
	}
	for path, data := range override.Files {
		if !filepath.IsLocal(path) {
			err = errors.New("it is outside the model's directory")
		} else if err = os.MkdirAll(filepath.Join(dir, filepath.Dir(path)), 0o700); err == nil {
			err = os.WriteFile(filepath.Join(dir, path), data, 0o700)
		}
		if err != nil {
			return nil, errors.Join(fmt.Errorf("file %.255q: %w", path, err), os.RemoveAll(dir))
		}
	}
	m := read(name, dir, gpus, override.Config)
	m.temporary = true
	return m, nil
}

// Discard removes the files that came with a load.
func (m *Model) Discard() {
	if m.temporary {
		_ = os.RemoveAll(m.Dir)
	}
}
