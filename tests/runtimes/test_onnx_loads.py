"""What a load of an ONNX graph checks and sets. Most cases load in this process, from a job like the daemon's."""

import os
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import fails
from jobs import job_for, port
from served import failure_of, start_with_grpc
from tensorduct import _runtimes
from tensorduct._runtimes import onnx_session, settings

from graphs import ONE_INSTANCE, add, entry, graph, node, tensor, unary

X, Y = port("x", [3]), port("y", [3])
GPU = {"Kind": "GPU", "Device": 1}


@pytest.fixture
def job(tmp_path):
    def make(model=None, **config):
        onnx.save(model or unary("Neg", [3]), tmp_path / "model.onnx")
        return job_for(tmp_path / "model.onnx", "onnxruntime", **{"input": [X], "output": [Y], **config})

    return make


def accelerators(side, name, **parameters):
    return {"execution_accelerators": {f"{side}_execution_accelerator": [{"name": name, "parameters": parameters}]}}


@pytest.mark.parametrize(
    ("shape", "config", "fault"),
    [
        ([3], {"input": [port("x", [4])]}, "input 'x' has the shape [4] in the config, but [3] in the graph"),
        ([3], {"input": [port("x", [-1])]}, "[-1] in the config, but [3] in the graph"),
        ([3], {"output": [port("y", [3, 1])]}, "output 'y' has the shape [3,1] in the config, but [3] in the graph"),
        (["n"], {}, "output 'y' has the shape [3] in the config, but [-1] in the graph"),
        ([1, 3], {"max_batch_size": 2}, "[-1,3] in the config, but [1,3] in the graph (with max_batch_size"),
        ([], {}, "[3] in the config, but [] in the graph"),
        ([3], {"input": [port("x", [3], "FP64")]}, "input 'x' is FP64 in the config, but FP32 in the graph"),
        ([3], {"input": [port("z", [3])]}, "needs the input 'x', which the config lacks; input 'z' is not among"),
        ([3], {"output": [port("z", [3])]}, "output 'z' is not among the graph's outputs, ['y']"),
        ([3], {"input": [X | {"optional": True}]}, "no initializer"),
        ([3], {"input": [], "max_batch_size": 2}, "cannot batch: its 'x' has the shape [3]"),
        ([3], {"parameters": {"execution_mode": "2"}}, "execution_mode is 2"),
        ([3], {"parameters": {"intra_op_thread_count": "-1"}}, "intra_op_thread_count is '-1'"),
        ([3], {"parameters": {"enable_mem_arena": "perhaps"}}, "enable_mem_arena is 'perhaps'"),
        ([3], {"optimization": accelerators("cpu", "fast")}, "cpu_execution_accelerator 'fast' is not known"),
        ([3], {"model_operations": {"op_library_filename": ["/no/such/operators.so"]}}, "/no/such/operators.so"),
    ],
)
def test_what_fails_a_load_is_named(job, shape, config, fault):
    with fails("INVALID_ARGUMENT", fault):
        _runtimes.inspect(job(unary("Neg", shape), **config))


def test_a_config_may_narrow_an_input(job):
    model = _runtimes.load(job(unary("Neg", ["n"]), output=[port("y", [-1])]))
    assert model.run({"x": np.float32([1, 2, 3])}, ["y"], None)[0].tolist() == [-1, -2, -3]


def test_an_output_that_is_no_tensor_fails_only_a_config_that_needs_it(job):
    listed = onnx.helper.make_tensor_sequence_value_info("list", onnx.TensorProto.FLOAT, [3])
    nodes = [node("Neg", ["x"], ["y"]), node("SequenceConstruct", ["x"], ["list"])]
    model = graph(nodes, [tensor("x", "FLOAT", [3])], [tensor("y", "FLOAT", [3]), listed])
    assert _runtimes.inspect(job(model))["output"] == [Y]
    with fails("INVALID_ARGUMENT", "'list' is a seq(tensor(float))"):
        _runtimes.inspect(job(model, output=[]))


@pytest.mark.parametrize(
    ("shape", "given", "flags", "size", "tensor_fields"),
    [
        (["n", 3], 0, [], 4, {"dims": [3]}),
        (["n", 3], 16, [], 16, {"dims": [3]}),
        (["n", "m"], 0, ["onnxruntime,default-max-batch-size=8", "default-max-batch-size=2"], 8, {"dims": [-1]}),
        (["n", 3], 0, ["default-max-batch-size=0", "other,default-max-batch-size=2"], 0, {"dims": [-1, 3]}),
        (["n"], 0, [], 4, {"dims": [1], "reshape": {"shape": []}}),
        ([2, "n"], 0, [], 0, {"dims": [2, -1]}),
        ([], 0, [], 0, {"dims": [1]}),
    ],
)
def test_a_config_is_completed(job, shape, given, flags, size, tensor_fields):
    work = job(unary("Neg", shape), input=[], output=[], max_batch_size=given) | {"backend_config": flags}
    config = _runtimes.inspect(work)
    assert (config["max_batch_size"], "dynamic_batching" in config) == (size, size > 1)
    assert config["output"] == [{"name": "y", "data_type": "TYPE_FP32", **tensor_fields}]


def options_of(work):
    return onnx_session.open_session(settings.Settings(work)).get_session_options()


def test_settings_reach_the_session(job):
    parameters = {
        "intra_op_thread_count": "3",
        "inter_op_thread_count": "2",
        "execution_mode": "1",
        "enable_mem_arena": "OFF",
        "session.use_device_allocator_for_initializers": "1",
    }
    options = options_of(job(parameters=parameters, optimization={"graph": {"level": 2}}))
    assert (options.intra_op_num_threads, options.inter_op_num_threads, options.enable_cpu_mem_arena) == (3, 2, False)
    assert options.execution_mode == onnxruntime.ExecutionMode.ORT_PARALLEL
    assert options.graph_optimization_level == onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    assert options.get_session_config_entry("session.use_device_allocator_for_initializers") == "1"
    pool = ["onnxruntime,enable-global-threadpool=1", "onnxruntime,intra_op_thread_count=5"]
    assert options_of(job(parameters=parameters) | {"backend_config": pool}).intra_op_num_threads == 5


@pytest.mark.parametrize(("instances", "threads"), [(1, 6), (2, 3), (4, 1), (7, 1)])
def test_instances_share_the_cores(job, monkeypatch, instances, threads):
    monkeypatch.setattr(settings, "usable_cores", lambda: 6)
    groups = [{"count": instances, "gpus": [], "passive": False}, {"count": 9, "gpus": [], "passive": True}]
    assert options_of(job(instance_group=groups)).intra_op_num_threads == threads


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
    ],
)
def test_a_containers_quota_limits_the_cores(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert settings.usable_cores(str(tmp_path)) == cores


def test_providers_follow_the_config_as_far_as_the_package_has_them(job, caplog):
    optimization = accelerators("gpu", "tensorrt", precision_mode="FP16", max_workspace_size_bytes="1024")
    work = job(optimization=optimization, parameters={"cudnn_conv_algo_search": "1"})
    assert onnx_session.providers_for(settings.Settings(work)) == [("CPUExecutionProvider", {})]
    on_gpu = settings.Settings(work | {"instance": GPU})
    assert onnx_session.providers_for(on_gpu) == [
        ("TensorrtExecutionProvider", {"trt_fp16_enable": "True", "trt_max_workspace_size": "1024", "device_id": "1"}),
        ("CUDAExecutionProvider", {"cudnn_conv_algo_search": "HEURISTIC", "device_id": "1"}),
        ("CPUExecutionProvider", {}),
    ]
    assert onnx_session.open_session(on_gpu).get_providers() == ["CPUExecutionProvider"]
    assert "without CUDAExecutionProvider; install onnxruntime-gpu" in caplog.text
    with fails("INVALID_ARGUMENT", "no parameter 'speed'"):
        _runtimes.load(job(optimization=accelerators("gpu", "tensorrt", speed="11")) | {"instance": GPU})


def test_the_daemon_reports_each_failed_load(repository, tmp_path):
    tensors = ONE_INSTANCE + entry("input", "x", "INT64", 1) + entry("output", "y", "FP32", 1)
    sides = [tensor("x", "INT64", [1])], [tensor("y", "FLOAT", [1])]
    lookup = graph([node("Gather", ["table", "x"], ["y"])], *sides, table=np.float32([5]))
    warmup = 'model_warmup { name: "w" batch_size: 1 inputs { key: "x" value { data_type: TYPE_INT64 dims: 1 %s } } }'
    add(repository, "warm", lookup, tensors + warmup % "zero_data: true")
    cold = add(repository, "cold", lookup, tensors + warmup % 'input_data_file: "x"').parents[1]
    (cold / "warmup").mkdir()
    (cold / "warmup/x").write_bytes(np.array([7], "<i8").tobytes())
    add(repository, "damaged", lookup).write_bytes(b"not a graph")
    add(repository, "mismatched", unary("Neg", [3]), tensors)
    add(repository, "flagged", unary("Neg", ["n", 1]), ONE_INSTANCE)
    start_with_grpc(repository, "--backend-config=onnxruntime,default-max-batch-size=9")

    assert repository.world.connect("warm").call({"x": [0]})["y"].tolist() == [5]
    assert repository.world.connect("flagged").call({"x": [[1.0]] * 9})["y"].tolist() == [[-1]] * 9
    assert "model_warmup 'w'" in failure_of(repository, "cold")
    assert "ONNX Runtime cannot load" in failure_of(repository, "damaged")
    assert "input 'x' is INT64 in the config, but FP32 in the graph" in failure_of(repository, "mismatched")


def test_a_missing_package_comes_with_its_pip_command(repository, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    (packages,) = (tmp_path / "bare").glob("lib/*/site-packages")
    (packages / "numpy").symlink_to(os.path.dirname(np.__file__))
    python = tmp_path / "bare/bin/python"
    add(repository, "graph", unary("Neg", [3]))
    add(repository, "script", unary("Neg", [3]), entry("input", "x", "FP32", 3), file="model.pt")
    start_with_grpc(repository, "--python", python)
    assert f"run: {python} -m pip install onnxruntime" in failure_of(repository, "graph")
    assert f"run: {python} -m pip install torch" in failure_of(repository, "script")
