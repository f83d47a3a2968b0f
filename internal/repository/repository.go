// Package repository reads directories of models laid out as Triton's are. It runs
// none of their code. docs/models.md gives the rules.
package repository

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/prototext"

	"github.com/tensorduct/tensorduct/internal/schema"
	"github.com/tensorduct/tensorduct/internal/tritonpb"
)

// The backends that can run.
const (
	Python     = "python"
	Executable = "executable"
)

// Ensemble is the platform of a model whose steps are other models.
const Ensemble = "ensemble"

const maxConfigBytes = 4 << 20

// Model is one directory of a repository.
type Model struct {
	Name, Dir string
	Config    *tritonpb.ModelConfig // with its defaults filled in
	Versions  []int64               // that its policy serves, newest first
	Ignored   []string              // settings that have no effect here, and change no result
	Faults    []string              // why it cannot load
	Labels    map[string][]string   // the names of classes, by output

	temporary bool
}

// Err joins the model's faults.
func (m *Model) Err() error {
	if len(m.Faults) == 0 {
		return nil
	}
	return errors.New(strings.Join(m.Faults, "; "))
}

func (m *Model) fault(format string, args ...any) {
	m.Faults = append(m.Faults, fmt.Sprintf(format, args...))
}

// File returns the path of a version's model file.
func (m *Model) File(version int64) string {
	return filepath.Join(m.Dir, strconv.FormatInt(version, 10), m.Config.GetDefaultModelFilename())
}

// IsEnsemble reports whether the model has steps in place of code.
func (m *Model) IsEnsemble() bool { return m.Config.GetPlatform() == Ensemble }

// VersionNames returns Versions as text.
func (m *Model) VersionNames() (names []string) {
	for _, version := range m.Versions {
		names = append(names, strconv.FormatInt(version, 10))
	}
	return names
}

// Environment returns the folder or archive of the model's own Python, or "".
func (m *Model) Environment() string {
	return strings.ReplaceAll(m.Config.GetParameters()["EXECUTION_ENV_PATH"].GetStringValue(), "$$TRITON_MODEL_DIRECTORY", m.Dir)
}

// Scan reads every model in the repositories, in order of name, for a machine with
// a number of GPUs. What is wrong with one model is among its faults.
func Scan(repositories []string, gpus int) ([]*Model, error) {
	return scanWith(repositories, func(name, dir string) *Model { return read(name, dir, gpus, "") })
}

// scanWith leaves out the directories for which read returns nil.
func scanWith(repositories []string, read func(name, dir string) *Model) ([]*Model, error) {
	var models []*Model
	var seen []string
	for _, repository := range repositories {
		repository, err := filepath.Abs(repository)
		if err != nil {
			return nil, err
		} else if slices.Contains(seen, repository) {
			continue
		}
		seen = append(seen, repository)
		names, err := subdirectories(repository)
		if err != nil {
			return nil, fmt.Errorf("model repository: %w", err)
		} else if _, err := os.Stat(filepath.Join(repository, "config.pbtxt")); err == nil {
			return nil, fmt.Errorf("%q is one model's directory; a model repository is the directory above it", repository)
		}
		for _, name := range names {
			if m := read(name, filepath.Join(repository, name)); m != nil {
				models = append(models, m)
			}
		}
	}
	slices.SortStableFunc(models, func(a, b *Model) int { return cmp.Compare(a.Name, b.Name) })
	for i := 1; i < len(models); i++ {
		if a, b := models[i-1], models[i]; a.Name == b.Name {
			a.fault("%q has the same name", b.Dir)
			b.fault("%q has the same name", a.Dir)
		}
	}
	return models, nil
}

// subdirectories follows links, and leaves out what tools drop beside models.
func subdirectories(dir string) (names []string, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		name := entry.Name()
		if info, err := os.Stat(filepath.Join(dir, name)); err == nil && info.IsDir() &&
			!strings.HasPrefix(name, ".") && !slices.Contains([]string{"__pycache__", "__MACOSX", "lost+found"}, name) {
			names = append(names, name)
		}
	}
	return names, err
}

// read takes the config from configJSON, unless that is empty.
func read(name, dir string, gpus int, configJSON string) *Model {
	m := &Model{Name: name, Dir: dir, Config: new(tritonpb.ModelConfig)}
	if err := schema.CheckModelName(name); err != nil {
		m.fault("%v", err)
	} else if strings.Contains(name, ":") {
		m.fault(`a model's name cannot have ":", which comes before a version`)
	}
	if err := m.parse(configJSON); err != nil {
		m.fault("%v", err)
		return m
	}
	if m.Config.Name = cmp.Or(m.Config.GetName(), name); m.Config.GetName() != name {
		m.fault("name is %q, but the directory is %q", m.Config.GetName(), name)
	}
	m.chooseVersions()
	m.chooseBackend()
	m.placeInstances(gpus)
	m.reviewFeatures()
	m.readLabels()
	return m
}

// parse leaves the config empty if there is none.
func (m *Model) parse(configJSON string) error {
	source := filepath.Join(m.Dir, "config.pbtxt")
	text, err := readText(source, maxConfigBytes)
	switch {
	case configJSON != "":
		source, err = "the config parameter", protojson.Unmarshal([]byte(configJSON), m.Config)
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	default:
		err = prototext.Unmarshal(text, m.Config)
	}
	if err != nil {
		return fmt.Errorf("%s: %s", source, strings.TrimSpace(strings.TrimPrefix(err.Error(), "proto:")))
	}
	return nil
}

func readText(path string, maxBytes int64) ([]byte, error) {
	if info, err := os.Stat(path); err == nil && (!info.Mode().IsRegular() || info.Size() > maxBytes) {
		return nil, fmt.Errorf("%s is not a file of up to %d bytes", path, maxBytes)
	}
	text, err := os.ReadFile(path)
	if err == nil {
		text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	}
	return text, err
}

func (m *Model) chooseVersions() {
	names, err := subdirectories(m.Dir)
	if err != nil {
		m.fault("%v", err)
	}
	for _, name := range names {
		if version, err := strconv.ParseInt(name, 10, 64); err == nil && version >= 0 && strconv.FormatInt(version, 10) == name {
			m.Versions = append(m.Versions, version)
		}
	}
	slices.Sort(m.Versions)
	slices.Reverse(m.Versions)
	if m.Config.GetVersionPolicy().GetPolicyChoice() == nil {
		m.Config.VersionPolicy = &tritonpb.ModelVersionPolicy{
			PolicyChoice: &tritonpb.ModelVersionPolicy_Latest_{Latest: &tritonpb.ModelVersionPolicy_Latest{NumVersions: 1}},
		}
	}
	if latest := m.Config.GetVersionPolicy().GetLatest(); latest != nil {
		m.Versions = m.Versions[:min(len(m.Versions), int(latest.GetNumVersions()))]
	} else if specific := m.Config.GetVersionPolicy().GetSpecific(); specific != nil {
		for _, version := range specific.GetVersions() {
			if !slices.Contains(m.Versions, version) {
				m.Ignored = append(m.Ignored, fmt.Sprintf("version_policy names version %d, which has no directory", version))
			}
		}
		m.Versions = slices.DeleteFunc(m.Versions, func(version int64) bool { return !slices.Contains(specific.GetVersions(), version) })
	}
	if len(m.Versions) == 0 && m.IsEnsemble() && len(names) == 0 {
		m.Versions = []int64{1} // git keeps no empty directory
	} else if len(m.Versions) == 0 {
		m.fault("it has no version to serve: a directory such as %q, which its version_policy admits", filepath.Join(m.Dir, "1"))
	}
}

func (m *Model) chooseBackend() {
	c := m.Config
	if m.IsEnsemble() || c.GetEnsembleScheduling() != nil {
		m.checkEnsemble()
		return
	}
	if c.GetBackend() == "" && c.GetPlatform() == "" {
		c.Backend = Python
		if len(m.Versions) > 0 && c.GetDefaultModelFilename() == "" {
			if dir := m.File(m.Versions[0]); !isFile(filepath.Join(dir, "model.py")) && isFile(filepath.Join(dir, "model")) {
				c.Backend = Executable
			}
		}
	}
	switch c.GetBackend() {
	case Python:
		if c.DefaultModelFilename = cmp.Or(c.GetDefaultModelFilename(), "model.py"); filepath.Ext(c.GetDefaultModelFilename()) != ".py" {
			m.fault("default_model_filename %q does not end in .py", c.GetDefaultModelFilename())
		}
	case Executable:
		c.DefaultModelFilename = cmp.Or(c.GetDefaultModelFilename(), "model")
	default:
		m.fault("backend or platform %q is not supported, only the backends %q and %q, and ensembles", cmp.Or(c.GetBackend(), c.GetPlatform()), Python, Executable)
		return
	}
	for _, version := range m.Versions {
		if !isFile(m.File(version)) {
			m.fault("there is no file %q", m.File(version))
		}
	}
}

func (m *Model) checkEnsemble() {
	c := m.Config
	if !m.IsEnsemble() || c.GetBackend() != "" || len(c.GetInstanceGroup()) > 0 || len(c.GetEnsembleScheduling().GetStep()) == 0 {
		m.fault(`an ensemble needs platform: "ensemble" and steps in ensemble_scheduling, and has no backend or instance_group`)
	}
	if err := CheckTensors(c); err != nil {
		m.fault("%v", err)
	}
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}
