package repository

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// scanFiles reads the model "m", whose version 1 has some empty files, on a host with the backend "mine".
func scanFiles(t *testing.T, config, files string) *Model {
	root := t.TempDir()
	paths := []string{"backends/mine/model.py", "backends/pytorch/model.py", "models/m/1/notes"}
	for _, file := range strings.Fields(files) {
		paths = append(paths, filepath.Join("models/m/1", file))
	}
	for _, path := range paths {
		require.NoError(t, os.MkdirAll(filepath.Join(root, filepath.Dir(path)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(root, path), nil, 0o700))
	}
	if config != "" {
		require.NoError(t, os.WriteFile(filepath.Join(root, "models/m/config.pbtxt"), []byte(config), 0o600))
	}
	model, err := Find([]string{filepath.Join(root, "models")}, "m", Host{BackendDirectory: filepath.Join(root, "backends")}, Override{})
	require.NoError(t, err)
	return model
}

func TestBackendsAreDetected(t *testing.T) {
	for _, c := range []struct{ config, files, backend, platform, runtime string }{
		{"", "model.onnx", ONNXRuntime, "onnxruntime_onnx", ONNXRuntime},
		{"", "model.onnx/model.onnx", ONNXRuntime, "onnxruntime_onnx", ONNXRuntime},
		{"", "model.onnx model.pt", ONNXRuntime, "onnxruntime_onnx", ONNXRuntime},
		{`platform: "onnxruntime_onnx"`, "model.onnx model.py", ONNXRuntime, "onnxruntime_onnx", ONNXRuntime},
		{`backend: "onnxruntime" default_model_filename: "a.onnx"`, "a.onnx", ONNXRuntime, "onnxruntime_onnx", ONNXRuntime},
		{`default_model_filename: "model.pt"`, "model.pt model.onnx", PyTorch, "pytorch_libtorch", PyTorch},
		{`platform: "libtorch"`, "model.pt", PyTorch, "libtorch", PyTorch},
		{`backend: "pytorch" runtime: "libtriton_pytorch.so"`, "model.pt", PyTorch, "pytorch_libtorch", PyTorch},
		{`backend: "pytorch" runtime: "model.py"`, "model.py", PyTorch, "", ""},
		{`backend: "python"`, "model.onnx model.py", Python, "", ""},
		{`backend: "mine"`, "", "mine", "", ""},
		{"", "model", Executable, "", ""},
	} {
		m := scanFiles(t, c.config, c.files)
		require.NoError(t, m.Err(), c)
		assert.Equal(t, []string{c.backend, c.platform, c.runtime}, []string{m.Config.GetBackend(), m.Config.GetPlatform(), m.Runtime()}, c)
		assert.Equal(t, c.backend != Executable, m.RunsInPython(), c)
		assert.Empty(t, append(m.Ignored, m.Warnings...), c)
	}
}

func TestCodeBesideWeightsStaysAPythonModel(t *testing.T) {
	m := scanFiles(t, "", "model.onnx model.py")
	require.NoError(t, m.Err())
	assert.Equal(t, Python, m.Config.GetBackend())
	require.Len(t, m.Warnings, 1)
	assert.Contains(t, m.Warnings[0], "Triton would run its model.onnx")
	assert.Equal(t, Executable, scanFiles(t, "", "model.pt model").Config.GetBackend())
}

func TestABackendThatCannotRunIsNamed(t *testing.T) {
	for _, c := range []struct{ config, files, want string }{
		{"", "model.plan", `backend "tensorrt" is not built in`},
		{`platform: "tensorflow_savedmodel"`, "", "--backend-directory the folder that has tensorflow/model.py"},
		{`backend: "fil"`, "", `load it in a model.py with backend: "python"`},
		{`backend: "../backends/mine"`, "", "is not the name of a folder"},
		{`platform: "caffe"`, "", `platform "caffe" is not known`},
		{"", "model.pt2", `"torch_aoti" is not supported`},
		{`default_model_filename: "a.onnx"`, "a.onnx", "must name its backend"},
		{`backend: "onnxruntime"`, "model.onnx/weights", `model.onnx/model.onnx"`},
		{`backend: "mine" runtime: "other.so"`, "", "runtime is not supported"},
		{`model_transaction_policy { decoupled: true }`, "model.onnx", "decoupled"},
	} {
		assert.ErrorContains(t, scanFiles(t, c.config, c.files).Err(), c.want, c)
	}
}

func TestAnONNXGroupWithNoCountHasTwoInstances(t *testing.T) {
	for config, want := range map[string]int{"": 2, "instance_group { kind: KIND_CPU }": 2, "instance_group { count: 1 }": 1} {
		assert.Len(t, scanFiles(t, config, "model.onnx").Instances(), want, config)
	}
	assert.Len(t, scanFiles(t, "", "model.pt").Instances(), 1)
}

func TestABackendsPackedEnvironmentIsTheDefault(t *testing.T) {
	m := scanFiles(t, `backend: "mine"`, "")
	assert.Empty(t, m.Environment())
	packed := filepath.Join(filepath.Dir(m.BackendFile), backendEnvironment)
	require.NoError(t, os.WriteFile(packed, nil, 0o600))
	assert.Equal(t, packed, m.Environment())
}

func TestBatchTensorsAreChecked(t *testing.T) {
	const tensors = `input { name: "x" data_type: TYPE_FP32 dims: -1 } output { name: "y" data_type: TYPE_FP32 dims: -1 } `
	for config, want := range map[string]string{
		`batch_input { target_name: "n" data_type: TYPE_INT64 source_input: "x" }`: "not TYPE_INT32 or TYPE_FP32",
		`batch_input { target_name: "n" data_type: TYPE_INT32 source_input: "z" }`: "must be one of the inputs",
		`batch_input { data_type: TYPE_INT32 source_input: "x" }`:                  "no target_name",
		`batch_output { target_name: "z" source_input: "x" }`:                      `"z" is not an output`,
	} {
		assert.ErrorContains(t, CheckTensors(scanFiles(t, tensors+config, "model.onnx").Config), want)
	}
}
