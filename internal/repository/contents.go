package repository

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/tensorduct/tensorduct/internal/tritonpb"
	"github.com/tensorduct/tensorduct/tensor"
)

const (
	maxPointerBytes = 1024 // of a Git LFS pointer
	maxStrayFiles   = 10   // that one model's warnings name
)

// reviewContents checks the files that a model's processes will read, so that what is
// wrong with them is named before any process starts.
func (m *Model) reviewContents() {
	switch {
	case m.RunsInPython():
		m.checkSources()
		m.checkWarmup()
	case m.Config.GetBackend() == Executable:
		m.checkPrograms()
	}
	m.checkEnvironment()
	m.reviewOtherFiles()
}

func (m *Model) checkSources() {
	if !utf8.ValidString(m.Dir) {
		m.fault("the path %q is not UTF-8; rename the directory", m.Dir)
	}
	if m.BackendFile != "" { // only the backend knows which files a version needs
		return
	}
	for _, version := range m.Versions {
		path := m.File(version)
		if info, err := os.Stat(path); err == nil && info.IsDir() && m.Runtime() == ONNXRuntime {
			path = filepath.Join(path, onnxFile)
		}
		if _, err := checkFile(path); err != nil {
			m.fault("%v", err)
		}
	}
}

func (m *Model) checkPrograms() {
	for _, version := range m.Versions {
		path := m.File(version)
		if _, err := statFile(path); err != nil {
			m.fault("%v", err)
		} else if _, err := checkFile(path); errors.Is(err, errLFSPointer) { // a program need not be readable
			m.fault("%v", err)
		} else if err := unix.Faccessat(unix.AT_FDCWD, path, unix.X_OK, unix.AT_EACCESS); errors.Is(err, unix.EACCES) {
			m.fault("%q cannot be run: %v; it needs chmod +x, on a file system that is not mounted noexec", path, err)
		}
	}
}

func (m *Model) checkEnvironment() {
	path := m.Environment()
	if path == "" {
		return
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return
	}
	if _, err := checkFile(path); err != nil {
		m.fault("EXECUTION_ENV_PATH: %v", err)
	}
}

func (m *Model) checkWarmup() {
	for _, sample := range m.Config.GetModelWarmup() {
		if sample.GetBatchSize() == 0 { // it is never run
			continue
		}
		for _, name := range slices.Sorted(maps.Keys(sample.GetInputs())) {
			if input := sample.GetInputs()[name]; input.GetInputDataFile() != "" {
				m.checkWarmupFile(sample.GetName(), name, input)
			}
		}
	}
}

func (m *Model) checkWarmupFile(sample, name string, input *tritonpb.ModelWarmup_Input) {
	path := input.GetInputDataFile()
	if !filepath.IsAbs(path) {
		path = filepath.Join(m.Dir, "warmup", path)
	}
	sizeBytes, err := checkFile(path)
	if errors.Is(err, errLFSPointer) { // its bytes may be enough, and the results are dropped
		m.warn("model_warmup %q: input %q: %v", sample, name, err)
	} else if err != nil {
		m.fault("model_warmup %q: input %q: %v", sample, name, err)
		return
	}
	elements, _ := tensor.Shape(input.GetDims()).Elements() // the model's process names bad dims
	if needed := elements * int64(tensor.DataType(input.GetDataType()).Size()); sizeBytes < needed {
		m.fault("model_warmup %q: input %q: %q has %d bytes, fewer than %d", sample, name, path, sizeBytes, needed)
	}
}

// reviewOtherFiles names the broken links and Git LFS pointers at the top of the model's
// directory and of its versions'. Only the model's code knows whether it needs them.
func (m *Model) reviewOtherFiles() {
	var strays []string
	for _, dir := range append([]string{""}, m.VersionNames()...) {
		entries, _ := list(filepath.Join(m.Dir, dir)) // an ensemble may have none, and other checks name a failure
		for _, e := range entries {
			err := e.err
			if err == nil && e.info.Mode().IsRegular() && e.info.Size() <= maxPointerBytes {
				if _, fileErr := checkFile(e.path); errors.Is(fileErr, errLFSPointer) {
					err = fileErr
				}
			}
			if err != nil && !m.mentions(err.Error()) {
				strays = append(strays, err.Error())
			}
		}
	}
	for _, stray := range strays[:min(len(strays), maxStrayFiles)] {
		m.warn("%s", stray)
	}
	if len(strays) > maxStrayFiles {
		m.warn("%d more files are broken links or Git LFS pointers", len(strays)-maxStrayFiles)
	}
}

func (m *Model) mentions(text string) bool {
	return slices.ContainsFunc(slices.Concat(m.Faults, m.Warnings), func(message string) bool { return strings.Contains(message, text) })
}
