package repository

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"google.golang.org/protobuf/proto"
)

const plainConfig = `name: "m"
backend: "python"
max_batch_size: 4
input { name: "x" data_type: TYPE_FP32 dims: 2 dims: -1 optional: true }
output { name: "y" data_type: TYPE_STRING dims: 1 }
dynamic_batching { max_queue_delay_microseconds: 100 }
parameters { key: "k" value { string_value: "é" } }
`

// scan reads a repository with the one model "m", which has the given versions or else 1.
func scan(t *testing.T, config string, gpus int, versions ...string) *Model {
	root := t.TempDir()
	if len(versions) == 0 {
		versions = []string{"1"}
	}
	for _, version := range versions {
		require.NoError(t, os.MkdirAll(filepath.Join(root, "m", version), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(root, "m", version, "model.py"), nil, 0o600))
	}
	require.NoError(t, os.Mkdir(filepath.Join(root, ".git"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(root, "m", "config.pbtxt"), []byte(config), 0o600))
	models, err := Scan([]string{root, root + "/"}, Host{GPUs: gpus})
	require.NoError(t, err)
	require.Len(t, models, 1)
	return models[0]
}

func TestOrdinarySpellingsMeanTheSame(t *testing.T) {
	want := scan(t, plainConfig, 0)
	require.NoError(t, want.Err())
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plainConfig)
	require.NoError(t, err)
	for _, config := range []string{
		"\uFEFF" + plainConfig, utf16, strings.ReplaceAll(plainConfig, "\n", "\r\n"),
		`# a comment
		max_batch_size : 4;
		input [ { name: 'x', data_type: TYPE_FP32, dims: [ 2, -1 ], optional: True } ]
		output: [{ name: "y" data_type: TYPE_STRING dims: [1] }],
		dynamic_batching: < max_queue_delay_microseconds: 100 >
		parameters: [{ key: "k", value: { string_value: "\303" "\251" } }]`,
	} {
		got := scan(t, config, 0)
		require.NoError(t, got.Err())
		assert.True(t, proto.Equal(want.Config, got.Config), "%v", got.Config)
	}
}

func TestWhatFailsALoadIsNamed(t *testing.T) {
	for config, want := range map[string]string{
		"\n\nmax_batch_sise: 1":                      "(line 3:1): unknown field: max_batch_sise",
		`name: "other"`:                              `name is "other", but the directory is "m"`,
		`platform: "ensemble" ensemble_scheduling{}`: "and steps in ensemble_scheduling",
		`default_model_filename: "other.py"`:         "other.py",
		`instance_group { kind: KIND_GPU }`:          "this machine has 0 GPUs",
		`instance_group { kind: KIND_CPU gpus: 0 }`:  "cannot have gpus",
		`instance_group { count: 2000000000 }`:       "the limit is 1024",
		`version_policy { specific { versions: 2 }}`: "no version to serve",
	} {
		assert.ErrorContains(t, scan(t, config, 0).Err(), want)
	}
	const x = `name: "x" data_type: TYPE_FP32 `
	for config, want := range map[string]string{
		`input { name: "x" dims: 1 }`:                                          `input "x": it has no valid datatype`,
		`input { ` + x + `}`:                                                   `input "x": dims is []`,
		`output { ` + x + `dims: 0 }`:                                          `output "x": dims is [0]`,
		`input { ` + x + `dims: 1 } input { ` + x + `dims: 1 }`:                "declared twice",
		`input { ` + x + `dims: [2, -1] reshape { shape: [-1, 2] } }`:          "reshape [-1,2]",
		`input { ` + x + `dims: 1 reshape {} }`:                                "needs max_batch_size",
		`input { ` + x + `dims: 1 } dynamic_batching{preferred_batch_size: 2}`: "preferred_batch_size 2",
	} {
		assert.ErrorContains(t, CheckTensors(scan(t, config, 0).Config), want)
	}
}

func TestVersionPolicies(t *testing.T) {
	for config, want := range map[string][]int64{
		"": {10}, "version_policy { all {} }": {10, 2, 1}, "version_policy { latest { num_versions: 2 } }": {10, 2},
		"version_policy { specific { versions: [1, 7, 2] } }": {2, 1},
	} {
		assert.Equal(t, want, scan(t, config, 0, "1", "2", "10", "011", "+12", "warmup").Versions)
	}
}

func TestInstancesFollowTheGPUs(t *testing.T) {
	const config = `instance_group [{ count: 2 }, { kind: KIND_AUTO gpus: 1 name: "own" }, { kind: KIND_MODEL }]`
	assert.Equal(t, []Instance{{"m_0_0", "CPU", 0, false}, {"m_0_1", "CPU", 0, false}, {"own_0", "CPU", 0, false}, {"m_2_0", "MODEL", 0, false}},
		scan(t, config, 0).Instances())
	assert.Equal(t, []Instance{
		{"m_0_0", "GPU", 0, false}, {"m_0_0", "GPU", 1, false}, {"m_0_1", "GPU", 0, false}, {"m_0_1", "GPU", 1, false},
		{"own_0", "GPU", 1, false}, {"m_2_0", "MODEL", 0, false},
	}, scan(t, config, 2).Instances())

	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "nvidia-smi"), []byte("#!/bin/sh\necho 'GPU 0: A (UUID: GPU-a1)\nGPU 1: B (UUID: GPU-b2)'"), 0o700))
	t.Setenv("PATH", dir)
	for visible, want := range map[string]int{"": 0, "1": 1, "1,0": 2, "0,-1,1": 1, "2": 0, "GPU-b2": 1} {
		t.Setenv("CUDA_VISIBLE_DEVICES", visible)
		assert.Equal(t, want, CountGPUs(t.Context()), visible)
	}
}

func TestTheConfigThatAModelReads(t *testing.T) {
	text, err := json.Marshal(Object(WithDefaults(scan(t, plainConfig, 0).Config)))
	require.NoError(t, err)
	assert.JSONEq(t, `{
		"name": "m", "platform": "", "backend": "python", "runtime": "", "version_policy": {"latest": {"num_versions": 1}},
		"max_batch_size": 4, "batch_input": [], "batch_output": [], "default_model_filename": "model.py",
		"input": [{"name": "x", "data_type": "TYPE_FP32", "format": "FORMAT_NONE", "dims": [2, -1], "is_shape_tensor": false,
			"allow_ragged_batch": false, "optional": true, "is_non_linear_format_io": false}],
		"output": [{"name": "y", "data_type": "TYPE_STRING", "dims": [1], "label_filename": "", "is_shape_tensor": false,
			"is_non_linear_format_io": false}],
		"optimization": {"priority": "PRIORITY_DEFAULT", "input_pinned_memory": {"enable": true},
			"output_pinned_memory": {"enable": true}, "gather_kernel_buffer_threshold": 0, "eager_batching": false},
		"dynamic_batching": {"preferred_batch_size": [4], "max_queue_delay_microseconds": 100, "preserve_ordering": false,
			"priority_levels": 0, "default_priority_level": 0, "priority_queue_policy": {}},
		"instance_group": [{"name": "m_0", "kind": "KIND_CPU", "count": 1, "gpus": [], "secondary_devices": [], "profile": [],
			"passive": false, "host_policy": ""}],
		"cc_model_filenames": {}, "metric_tags": {}, "parameters": {"k": {"string_value": "é"}}, "model_warmup": []
	}`, string(text))
}
