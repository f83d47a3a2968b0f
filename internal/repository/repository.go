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

// The backends that can run.
const (
	Python     = "python"
	Executable = "executable"
)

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
	return strings.ReplaceAll(m.Config.GetParameters()["EXECUTION_ENV_PATH"].GetStringValue(), "$$TRITON_MODEL_DIRECTORY", m.Dir)
}

// read takes the config from configJSON, unless that is empty.
func read(name, dir string, gpus int, configJSON string) *Model {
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
	m.chooseBackend()
	m.placeInstances(gpus)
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
