package repository

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/tensorduct/tensorduct/internal/tritonpb"
)

// Program is the code of a model that has no directory. The program declares the model's name and tensors.
type Program struct {
	// Command is a program and its arguments, unless PythonFile is set.
	Command []string
	// Files are the command's descriptors 3 and up.
	Files []*os.File
	// PythonFile has a function model, under the name Function. If that is "", the file has only one model.
	PythonFile, Function string
}

// FromProgram returns a model with one instance. Until an instance has declared the model, label is its name.
func FromProgram(label string, program Program) *Model {
	m := &Model{Name: printable(label), Program: &program, Versions: []int64{1}}
	m.Config = &tritonpb.ModelConfig{Name: m.Name, Backend: Executable}
	m.applyVersionPolicy()
	m.placeInstances(Host{})
	return m
}

// ParseFunction reads FILE.py or FILE.py:FUNCTION, and reports whether the text has either form.
func ParseFunction(text string) (file, function string, ok bool) {
	if at := strings.LastIndex(text, ".py:"); at >= 0 && !strings.Contains(text[at:], "/") {
		return text[:at+len(".py")], text[at+len(".py:"):], true
	}
	return text, "", strings.HasSuffix(text, ".py")
}

// FromFunction is [FromProgram] for a function model in a Python file. The function's name may be "".
func FromFunction(file, function string) (*Model, error) {
	path, err := filepath.Abs(file)
	if err != nil {
		return nil, err
	}
	if _, err := checkFile(path); err != nil {
		return nil, err
	}
	label := cmp.Or(function, strings.TrimSuffix(filepath.Base(path), ".py"))
	return FromProgram(label, Program{PythonFile: path, Function: function}), nil
}

// FromDirectory reads one model's directory.
func FromDirectory(dir string, host Host) (*Model, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	return read(filepath.Base(dir), dir, host, ""), nil
}

// SetInstances replaces the count of the model's instance group, unless count is 0.
func (m *Model) SetInstances(count int) error {
	groups := m.Config.GetInstanceGroup()
	switch {
	case count < 0 || count > maxInstances:
		return fmt.Errorf("the number of instances is %d; it must be from 1 to %d", count, maxInstances)
	case count == 0 || len(m.Faults) > 0:
		return nil
	case len(groups) != 1:
		return fmt.Errorf("a number of instances is for a model with one instance group, and model %q has %d", m.Name, len(groups))
	}
	groups[0].Count = int32(count)
	return nil
}
