"""examples/pipeline on real Triton and on tensorduct, which take short turns."""

import base64
import contextlib
import io
import json
import os
import shutil
import struct
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

from conformance import servers, triton

from . import served
from .results import Key, Rows

EXAMPLE = servers.ROOT / "examples/pipeline"
STEPS = ("decode", "classify", "label")
TURNS = 8  # and one to warm up
WARM_UP_CALLS = 2  # of each turn
# Left to adapt, glibc makes each PyTorch process take anything from 50 to 3,000 page faults an image.
MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(256 << 20)}
# Each step has a method of its own name, which does its computing and uses no server's API.
STOPWATCH = """

def _timed(self, data, work=TritonPythonModel.{step}, log=open({log!r}, "ab", buffering=0)):
    import struct, time
    start = time.monotonic_ns()
    result = work(self, data)
    log.write(struct.pack("qq", start, time.monotonic_ns()))
    return result


TritonPythonModel.{step} = _timed
"""


@contextlib.contextmanager
def example_packages() -> Iterator[None]:
    """Puts the example's packages behind this environment's own, since Triton needs NumPy 1."""
    venv = servers.ROOT / ".cache/pipeline"
    if not (venv / "installed").exists():
        subprocess.run(["make", "-C", EXAMPLE, venv / "installed"], check=True, stdout=sys.stderr)
    packages = venv / f"lib/python{sysconfig.get_python_version()}/site-packages"
    if not packages.exists():
        sys.exit(f"{venv} is not for Python {sysconfig.get_python_version()}")
    link = Path(sysconfig.get_path("purelib"), "pipeline.pth")
    link.write_text(f"{packages}\n")
    try:
        yield
    finally:
        link.unlink()


def picture() -> bytes:
    fractal = Image.effect_mandelbrot((640, 480), (-2, -1.2, 1, 1.2), 50)
    ramp = Image.linear_gradient("L").resize(fractal.size)
    noise = Image.fromarray(np.random.default_rng(0).integers(96, 160, (480, 640), np.uint8))
    Image.merge("RGB", (fractal, ramp, noise)).save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def timed_repository(folder: Path) -> Path:
    repository = shutil.copytree(EXAMPLE / "models", folder / "models")
    for step in STEPS:
        with (repository / step / "1/model.py").open("a") as source:
            source.write(STOPWATCH.format(step=step, log=str(folder / step)))
    return repository


def take_turn(server: servers.Server, folder: Path, command: list[str], env: dict[str, str]) -> tuple[int, int, int]:
    """Returns the whole cycles, from one image's arrival to the next's, their time, and how much of it computed."""
    for step in STEPS:
        os.truncate(folder / step, 0)
    result = subprocess.run([*command, "-u", server.address("grpc")], env=env, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{result.stdout}{result.stderr}\nperf_analyzer failed; see {server.log}")
    logs = [np.fromfile(folder / step, np.int64).reshape(-1, 2)[WARM_UP_CALLS:] for step in STEPS]
    images = min(map(len, logs)) - 1
    if images < 1:
        sys.exit("the pipeline served too few images; raise --seconds")
    return images, logs[0][images, 0] - logs[0][0, 0], sum(np.diff(log[:images]).sum() for log in logs)


def pipeline(repeat: int, seconds: float) -> Rows:
    with contextlib.ExitStack() as stack:
        stack.enter_context(example_packages())
        stack.enter_context(mock.patch.dict(os.environ, MALLOC))
        root, image = Path(stack.enter_context(tempfile.TemporaryDirectory())), picture()
        element = base64.b64encode(struct.pack("<I", len(image)) + image).decode()
        (data := root / "input.json").write_text(json.dumps({"data": [{"image": {"b64": element}}]}))
        program, env = triton.perf_analyzer()
        command = [str(program), "-m", "pipeline", "-i", "grpc", f"--input-data={data}"]
        command += ["--stability-percentage=999", f"--measurement-interval={round(1600 * seconds)}"]
        running = {
            name: stack.enter_context(start(timed_repository(root / name))) for name, start in served.in_order(repeat)
        }
        turns = [
            [take_turn(server, root / name, command, env) for name, server in running.items()] for _ in range(1 + TURNS)
        ]
    for name, (images, nanos, computing) in zip(running, np.sum(turns[1:], axis=0).tolist(), strict=True):
        outside = nanos - computing
        figures = {"images_per_s": 1e9 * images / nanos, "transport_percent": 100 * outside / nanos}
        yield Key("pipeline", name, 0), figures | {"transport_ns": outside / images}
