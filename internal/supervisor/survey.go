package supervisor

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tensorduct/tensorduct/internal/repository"
)

// fileSet has the stamps of files, by absolute path.
type fileSet map[string]stamp

func (files fileSet) add(model *repository.Model, listing []listed) {
	for _, entry := range listing {
		if entry.kind == plainFile {
			files[filepath.Join(model.Dir, entry.path)] = entry.stamp
		}
	}
}

// difference returns the first path whose file is not the same in both sets, or "".
func (files fileSet) difference(other fileSet) string {
	var paths []string
	for _, set := range []fileSet{files, other} {
		for path := range set {
			if files[path] != other[path] {
				paths = append(paths, path)
			}
		}
	}
	if len(paths) == 0 {
		return ""
	}
	return slices.Min(paths)
}

// isHidden reports whether a name in the entry's path starts with a dot, as those of copying tools' and editors' own files do.
func isHidden(entry listed) bool {
	return strings.HasPrefix(entry.path, ".") || strings.Contains(entry.path, "/.")
}

// visibleFiles returns the files of a listing whose change is a change of the model.
func visibleFiles(model *repository.Model, listing []listed) fileSet {
	files := fileSet{}
	files.add(model, slices.DeleteFunc(slices.Clone(listing), isHidden))
	return files
}

// sighting is a model as one survey found it. An ensemble's sighting covers its steps, at any depth.
type sighting struct {
	model   *repository.Model
	visible fileSet
	all     fileSet // with the hidden files, whose change shows that a copy is under way
	faults  []string
}

// sameModel reports whether a load would find what it found at an earlier sighting, which may be nil.
func (now *sighting) sameModel(then *sighting) bool {
	return then != nil && maps.Equal(now.visible, then.visible) && slices.Equal(now.faults, then.faults)
}

// atRest reports whether nothing has been written since an earlier sighting, which may be nil.
func (now *sighting) atRest(then *sighting) bool {
	return now.sameModel(then) && maps.Equal(now.all, then.all)
}

// survey looks at every model of the repositories.
func (s *Supervisor) survey() (map[string]*sighting, error) {
	models, _, err := repository.Survey(s.Repositories, s.Host)
	if err != nil {
		return nil, err
	}
	alone := map[string]*sighting{}
	for _, model := range models {
		alone[model.Name] = sight(model)
	}
	sightings := map[string]*sighting{}
	for name, own := range alone {
		sightings[name] = &sighting{model: own.model, visible: fileSet{}, all: fileSet{}}
		sightings[name].include(name, alone, map[string]bool{})
	}
	return sightings, nil
}

// sight looks at a model without its steps.
func sight(model *repository.Model) *sighting {
	listing := listFiles(model)
	seen := &sighting{model: model, visible: visibleFiles(model, listing), all: fileSet{}, faults: model.Faults}
	seen.all.add(model, listing)
	if info, err := os.Stat(model.Environment()); err == nil && info.Mode().IsRegular() {
		seen.visible[model.Environment()] = stampOf(info)
		seen.all[model.Environment()] = stampOf(info)
	}
	return seen
}

// include adds a model and its steps to the sighting.
func (now *sighting) include(name string, alone map[string]*sighting, included map[string]bool) {
	part := alone[name]
	if part == nil || included[name] {
		return
	}
	included[name] = true
	maps.Copy(now.visible, part.visible)
	maps.Copy(now.all, part.all)
	now.faults = append(now.faults, part.faults...)
	for _, step := range stepsOf(part.model) {
		now.include(step.GetModelName(), alone, included)
	}
}
