package repository

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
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
		entries, err := list(repository)
		if err != nil {
			return nil, fmt.Errorf("model repository: %w", err)
		}
		for _, e := range entries {
			if e.isDir() {
				names = append(names, printable(e.name))
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// Scan reads every model in the repositories, in order of name. What is wrong with
// one model is among its faults. A link that leads nowhere may not have been a model,
// so it is only logged.
func Scan(repositories []string, host Host) ([]*Model, error) {
	models, strays, err := Survey(repositories, host)
	for _, stray := range strays {
		slog.Warn("left out of the model repository", "reason", stray)
	}
	return models, err
}

// Survey is [Scan] for a caller that comes back often: it logs nothing, and returns what was left out.
func Survey(repositories []string, host Host) (models []*Model, strays []error, err error) {
	entries, err := listAll(repositories)
	if err != nil {
		return nil, nil, err
	}
	for _, e := range entries {
		if e.isDir() {
			models = append(models, read(e.name, e.path, host, ""))
		} else if e.err != nil {
			strays = append(strays, e.err)
		}
	}
	refuseNamesakes(models)
	return models, strays, nil
}

// Find is [Scan] for one model. Follow it with [Model.Discard].
func Find(repositories []string, name string, host Host, override Override) (*Model, error) {
	if len(override.Files) > 0 {
		return fromFiles(name, host, override)
	}
	entries, err := listAll(repositories)
	if err != nil {
		return nil, err
	}
	var models []*Model
	missing := fmt.Errorf("model %.255q is in none of %q", name, repositories)
	for _, e := range entries {
		if printable(e.name) != name {
			continue
		}
		if e.isDir() {
			models = append(models, read(e.name, e.path, host, override.Config))
		} else if e.err != nil {
			missing = fmt.Errorf("%w: %w", missing, e.err)
		}
	}
	if len(models) == 0 {
		return nil, missing
	}
	refuseNamesakes(models)
	return models[0], nil
}

// listAll returns what is at the top of the repositories, in order of name.
func listAll(repositories []string) (all []entry, err error) {
	var seen []string
	for _, repository := range repositories {
		repository, err := filepath.Abs(repository)
		if err != nil {
			return nil, err
		} else if slices.Contains(seen, repository) {
			continue
		}
		seen = append(seen, repository)
		entries, err := list(repository)
		if err != nil {
			return nil, fmt.Errorf("model repository: %w", err)
		} else if _, err := os.Stat(filepath.Join(repository, configName)); err == nil {
			return nil, fmt.Errorf("%q is one model's directory; a model repository is the directory above it", repository)
		}
		all = append(all, entries...)
	}
	slices.SortStableFunc(all, func(a, b entry) int { return cmp.Compare(a.name, b.name) })
	return all, nil
}

// refuseNamesakes needs the models in order of name.
func refuseNamesakes(models []*Model) {
	for i := 1; i < len(models); i++ {
		if a, b := models[i-1], models[i]; a.Name == b.Name {
			a.fault("%q has the same name", b.Dir)
			b.fault("%q has the same name", a.Dir)
		}
	}
}

func fromFiles(name string, host Host, override Override) (*Model, error) {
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
	m := read(name, dir, host, override.Config)
	m.temporary = true
	return m, nil
}

// Discard removes the files that came with a load.
func (m *Model) Discard() {
	if m.temporary {
		_ = os.RemoveAll(m.Dir)
	}
}
