// Package repository reads directories of models laid out as Triton's are. It runs
// none of their code. docs/models.md gives the rules.
package repository

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/tensorduct/tensorduct/internal/schema"
	"github.com/tensorduct/tensorduct/internal/tritonpb"
)

// Host is what the machine offers to models.
type Host struct {
	GPUs             int
	GPUAsCPU         bool   // instance groups of KIND_GPU run on the CPU
	BackendDirectory string // has the backends that are written in Python; "" is [DefaultBackendDirectory]
}

// Ensemble is the platform of a model whose steps are other models.
const Ensemble = "ensemble"

// Model is one directory of a repository.
type Model struct {
	Name, Dir string
	Config    *tritonpb.ModelConfig // with its defaults filled in
	Versions  []int64               // that its policy serves, newest first
	Ignored   []string              // settings that have no effect here, and change no result
	Warnings  []string              // files that may not be read as they were meant, though it can load
	Faults    []string              // why it cannot load
	Labels    map[string][]string   // the names of classes, by output
	Program   *Program              // nil unless the model has no directory

	BackendFile string // the model.py of a backend that is written in Python, or ""

	temporary bool
}

// Err joins the model's faults, if it has any, and the warnings that may explain them.
func (m *Model) Err() error {
	if len(m.Faults) == 0 {
		return nil
	}
	return m.Explain(errors.New(strings.Join(m.Faults, "; ")))
}

// Explain adds the model's warnings to a failure of its load, which may be nil.
func (m *Model) Explain(err error) error {
	if err == nil || len(m.Warnings) == 0 {
		return err
	}
	return fmt.Errorf("%w; %s", err, strings.Join(m.Warnings, "; "))
}

func (m *Model) fault(format string, args ...any) {
	m.Faults = append(m.Faults, printable(fmt.Sprintf(format, args...)))
}

func (m *Model) warn(format string, args ...any) {
	m.Warnings = append(m.Warnings, printable(fmt.Sprintf(format, args...)))
}

// printable returns text that protobuf, JSON and metrics can carry, which a path may not be.
func printable(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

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
	path := m.Config.GetParameters()["EXECUTION_ENV_PATH"].GetStringValue()
	if packed := filepath.Join(filepath.Dir(m.BackendFile), backendEnvironment); path == "" && m.BackendFile != "" && isFile(packed) {
		return packed
	}
	return strings.ReplaceAll(path, "$$TRITON_MODEL_DIRECTORY", m.Dir)
}

// read takes the config from configJSON, unless that is empty.
func read(name, dir string, host Host, configJSON string) *Model {
	m := &Model{Name: printable(name), Dir: dir, Config: new(tritonpb.ModelConfig)}
	if err := schema.CheckModelName(name); err != nil {
		m.fault("%v", err)
		return m
	} else if strings.Contains(name, ":") {
		m.fault(`a model's name cannot have ":", which comes before a version`)
	}
	if err := m.parse(configJSON); err != nil {
		m.fault("%v", err)
		return m
	}
	m.checkName()
	m.chooseVersions()
	m.chooseBackend(host)
	m.placeInstances(host)
	m.reviewFeatures()
	m.readLabels()
	m.reviewContents()
	return m
}

func (m *Model) checkName() {
	m.Config.Name = cmp.Or(m.Config.GetName(), m.Name)
	switch name := m.Config.GetName(); {
	case name == m.Name:
	case norm.NFC.String(name) == norm.NFC.String(m.Name): // macOS takes a file name's accents apart
		m.fault("name is %+q, but the directory is %+q, which only looks the same", name, m.Name)
	default:
		m.fault("name is %q, but the directory is %q", name, m.Name)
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
