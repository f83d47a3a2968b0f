"""One call after another to a graph of x + 1, over a direct link and in this process."""

import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import tensorduct

from .daemon import ROOT, serving

SLICES = 20
CONFIG = """
input { name: "in" data_type: TYPE_FP32 dims: -1 }
output { name: "out" data_type: TYPE_FP32 dims: -1 }
instance_group { count: 1 }
"""


def write_models(repository: Path, threads: int) -> Any:
    """Writes the models "add" and "identity", and returns a session of the first."""
    for name in "add", "identity":
        (repository / name / "1").mkdir(parents=True)
    threading = f'parameters {{ key: "intra_op_thread_count" value {{ string_value: "{threads}" }} }}'
    (repository / "add/config.pbtxt").write_text(CONFIG + threading)
    (repository / "identity/config.pbtxt").write_text(CONFIG)
    shutil.copyfile(ROOT / "bench/identity_model.py", repository / "identity/1/model.py")

    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["n"]) for name in ("in", "out"))
    one = onnx.numpy_helper.from_array(np.array(1, np.float32), "one")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Add", ["in", "one"], ["out"])], "add", [x], [y], [one])
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 21)], ir_version=10)
    onnx.save(model, repository / "add/1/model.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(repository / "add/1/model.onnx", options)


def median_micros(seconds: float, *works: Callable[[], object]) -> list[float]:
    """The works take turns. Each turn starts untimed, while the threads of the turn before stop spinning."""
    turn_seconds = seconds / SLICES / len(works)
    samples: list[list[float]] = [[] for _ in works]
    for _ in range(SLICES):
        for work, times in zip(works, samples, strict=True):
            timed_from = time.perf_counter() + turn_seconds / 2
            end = timed_from + turn_seconds / 2
            start = 0.0
            while start < end:
                start = time.perf_counter()
                work()
                if start >= timed_from:
                    times.append(time.perf_counter() - start)
    return [1e6 * statistics.median(times) for times in samples]


def small(command: Path, seconds: float, cores: int) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        session = write_models(Path(folder, "models"), cores)
        inputs = {"in": np.arange(16, dtype=np.float32)}
        with (
            serving(command, Path(folder, "models")) as daemon,
            tensorduct.connect("add", socket=daemon.socket) as add,
            tensorduct.connect("identity", socket=daemon.socket) as identity,
        ):
            np.testing.assert_array_equal(add.call(inputs)["out"], inputs["in"] + 1)
            served, local, python = median_micros(
                seconds, lambda: add.call(inputs), lambda: session.run(["out"], inputs), lambda: identity.call(inputs)
            )
    yield (
        f"x + 1 on 64 B: {served:.1f} µs served, {local:.1f} in process, {python:.1f} to an identity model.py; "
        f"the hop costs {(served - local) / python:.2f}x that call (goal: at most 1.5x)"
    )


def large(command: Path, seconds: float, cores: int) -> Iterator[str]:
    counts = sorted({1, cores})
    for threads in counts:
        yield _large(command, seconds / len(counts), threads)


def _large(command: Path, seconds: float, threads: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        session = write_models(Path(folder, "models"), threads)
        with serving(command, Path(folder, "models")) as daemon, tensorduct.connect("add", socket=daemon.socket) as add:
            own = {"in": np.arange(4 << 20, dtype=np.float32)}
            shared = {"in": add.empty(own["in"].shape, np.float32)}
            shared["in"][:] = own["in"]
            np.testing.assert_array_equal(add.call(shared)["out"], own["in"] + 1)
            served, local = median_micros(seconds, lambda: add.call(shared), lambda: session.run(["out"], own))
            copied = daemon.copied_bytes()
    return (
        f"x + 1 on 16 MiB, {threads} thread(s): {served:.0f} µs served, {local:.0f} in process; "
        f"{served / local:.2f}x, with {copied} bytes copied (goal: at most 1.1x, with none)"
    )
