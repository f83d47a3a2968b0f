package repository

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tensorduct/tensorduct/internal/tritonpb"
)

// The backends that tensorduct has. Any other is a model.py in [Host.BackendDirectory].
const (
	Python      = "python"
	ONNXRuntime = "onnxruntime"
	PyTorch     = "pytorch"
	Executable  = "executable"
)

// DefaultBackendDirectory is where Triton's images keep their backends.
const DefaultBackendDirectory = "/opt/tritonserver/backends"

const (
	backendSource      = "model.py" // in a backend's folder, and the value of "runtime" that asks for it
	backendEnvironment = "pb_exec_env_model.py.tar.gz"
	onnxFile           = "model.onnx"
)

// format is a kind of model file.
type format struct {
	file      string
	platforms []string // the first is the one that a config is given
	backend   string
}

// formats is in the order in which Triton looks for the files.
var formats = []format{
	{"model.savedmodel", []string{"tensorflow_savedmodel"}, "tensorflow"},
	{"model.graphdef", []string{"tensorflow_graphdef"}, "tensorflow"},
	{"model.plan", []string{"tensorrt_plan"}, "tensorrt"},
	{onnxFile, []string{"onnxruntime_onnx"}, ONNXRuntime},
	{"model.xml", nil, "openvino"},
	{"model.pt", []string{"pytorch_libtorch", "libtorch"}, PyTorch},
	{"model.pt2", []string{"torch_aoti"}, PyTorch},
	{"model.py", nil, Python},
	{"model", nil, Executable},
}

// Runtime returns the backend of a model that runs in one of tensorduct's own runtimes, and otherwise "".
func (m *Model) Runtime() string {
	if backend := m.Config.GetBackend(); m.BackendFile == "" && (backend == ONNXRuntime || backend == PyTorch) {
		return backend
	}
	return ""
}

// Package returns the Python package that the model's [Model.Runtime] needs, or "".
func (m *Model) Package() string {
	return map[string]string{ONNXRuntime: "onnxruntime", PyTorch: "torch"}[m.Runtime()]
}

// Source returns the Python file that has a version's TritonPythonModel, or "" if the user supplies none.
func (m *Model) Source(version int64) string {
	if m.Config.GetBackend() == Python {
		return m.File(version)
	}
	return m.BackendFile
}

// RunsInPython reports whether the model's instances are Python processes.
func (m *Model) RunsInPython() bool {
	return m.Config.GetBackend() == Python || m.Runtime() != "" || m.BackendFile != ""
}

// MayComplete reports whether auto-complete could change the model's config.
func (m *Model) MayComplete() bool {
	c := m.Config
	switch m.Runtime() {
	case ONNXRuntime:
		return len(c.GetInput())+len(c.GetBatchInput()) == 0 || len(c.GetOutput()) == 0
	case PyTorch:
		return false
	}
	return m.RunsInPython()
}

func (m *Model) chooseBackend(host Host) {
	c := m.Config
	if m.IsEnsemble() || c.GetEnsembleScheduling() != nil {
		m.checkEnsemble()
		return
	}
	if c.GetBackend() == "" {
		m.detectBackend()
	}
	switch backend := c.GetBackend(); {
	case backend == "":
		m.fault("platform %q is not known; name a backend: %q, %q or %q", c.GetPlatform(), ONNXRuntime, PyTorch, Python)
	case backend == Python:
		m.adoptFormat("model.py")
		if filepath.Ext(c.GetDefaultModelFilename()) != ".py" {
			m.fault("default_model_filename %q does not end in .py, so the config must name its backend, such as %q or %q",
				c.GetDefaultModelFilename(), ONNXRuntime, PyTorch)
		}
	case backend == Executable:
		m.adoptFormat("model")
	case c.GetRuntime() == backendSource:
		m.findBackend(host.BackendDirectory)
	case backend == ONNXRuntime:
		m.adoptFormat(onnxFile)
		m.countONNXInstances(host.GPUs)
	case backend == PyTorch && (c.GetPlatform() == "torch_aoti" || c.GetDefaultModelFilename() == "model.pt2"):
		m.fault(`platform "torch_aoti" is not supported; save the model as TorchScript or ONNX, or load it in a model.py with backend: "python"`)
	case backend == PyTorch:
		m.adoptFormat("model.pt")
	default:
		m.findBackend(host.BackendDirectory)
	}
}

// detectBackend goes by the platform, or else the file's name, or else the files that are there.
// It leaves the backend empty for a platform that is not known.
func (m *Model) detectBackend() {
	c := m.Config
	matches := m.hasFormat
	if c.GetPlatform() != "" {
		matches = func(f format) bool { return slices.Contains(f.platforms, c.GetPlatform()) }
	} else if c.GetDefaultModelFilename() != "" {
		matches = func(f format) bool { return f.file == c.GetDefaultModelFilename() && f.backend != Executable }
	}
	found := slices.DeleteFunc(slices.Clone(formats), func(f format) bool { return !matches(f) })
	code := slices.IndexFunc(found, func(f format) bool { return f.backend == Python || f.backend == Executable })
	switch {
	case code > 0: // the weights are likely to be that code's own
		c.Backend = found[code].backend
		m.warn("it runs as its file %s, though Triton would run its %s; name the backend in the config, %q or %q",
			found[code].file, found[0].file, found[code].backend, found[0].backend)
	case len(found) > 0:
		c.Backend = found[0].backend
		m.adoptFormat(found[0].file)
	case c.GetPlatform() == "":
		c.Backend = Python // whose check then says which file is missing
	}
}

// hasFormat looks in the newest version.
func (m *Model) hasFormat(f format) bool {
	if len(m.Versions) == 0 {
		return false
	}
	dir := m.File(m.Versions[0])
	if f.backend == Executable {
		return isFile(filepath.Join(dir, f.file))
	}
	_, err := os.Lstat(filepath.Join(dir, f.file))
	return err == nil
}

// adoptFormat fills in the file's name and the platform, where the config has none.
func (m *Model) adoptFormat(file string) {
	c := m.Config
	c.DefaultModelFilename = cmp.Or(c.GetDefaultModelFilename(), file)
	for _, f := range formats {
		if f.file == file && len(f.platforms) > 0 {
			c.Platform = cmp.Or(c.GetPlatform(), f.platforms[0])
		}
	}
}

// countONNXInstances gives a CPU group with no count the two instances that Triton would.
func (m *Model) countONNXInstances(gpus int) {
	if len(m.Config.GetInstanceGroup()) == 0 {
		m.Config.InstanceGroup = []*tritonpb.ModelInstanceGroup{{}}
	}
	for _, group := range m.Config.GetInstanceGroup() {
		kind := group.GetKind()
		onCPU := kind == tritonpb.ModelInstanceGroup_KIND_CPU || kind == tritonpb.ModelInstanceGroup_KIND_AUTO && gpus == 0
		if onCPU && group.GetCount() < 1 {
			group.Count = 2
		}
	}
}

// findBackend looks for a backend that is written in Python.
func (m *Model) findBackend(backendDirectory string) {
	backend := m.Config.GetBackend()
	if !filepath.IsLocal(backend) || strings.ContainsRune(backend, filepath.Separator) {
		m.fault("backend %q is not the name of a folder", backend)
		return
	}
	path, err := filepath.Abs(filepath.Join(cmp.Or(backendDirectory, DefaultBackendDirectory), backend, backendSource))
	if err == nil {
		_, err = checkFile(path)
	}
	if errors.Is(err, errAbsent) {
		err = fmt.Errorf(`%w; convert the model to ONNX or TorchScript, or load it in a model.py with backend: "python", `+
			"or give --backend-directory the folder that has %s/%s", err, backend, backendSource)
	}
	if err != nil {
		m.fault("backend %q is not built in, and as a backend in Python: %v", backend, err)
		return
	}
	m.BackendFile = path
	m.Config.Runtime = cmp.Or(m.Config.GetRuntime(), backendSource)
}
