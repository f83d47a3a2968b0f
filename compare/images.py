"""examples/pipeline on real Triton and on tensorduct, one server at a time."""

import base64
import contextlib
import io
import json
import shutil
import struct
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from conformance import servers, triton

from . import served
from .results import Figures, Key, Rows

EXAMPLE = servers.ROOT / "examples/pipeline"
STEPS = ("decode", "classify", "label")
WARM_UP_CALLS = 10
# Each step has a method of its own name, which does its computing and uses no server's API.
STOPWATCH = """

def _timed(self, data, work=TritonPythonModel.{step}, log=open({log!r}, "wb", buffering=0)):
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


def read_stopwatches(folder: Path) -> Figures:
    """Covers whole cycles, from one image's arrival in the first step to a later one's."""
    logs = [np.fromfile(folder / step, np.int64).reshape(-1, 2)[WARM_UP_CALLS:] for step in STEPS]
    images = min(map(len, logs)) - 1
    if images < 1:
        sys.exit("the pipeline served too few images; raise --seconds")
    cycle = float(logs[0][images, 0] - logs[0][0, 0]) / images
    outside = cycle - sum(float(np.diff(log[:images]).mean()) for log in logs)
    return {"images_per_s": 1e9 / cycle, "transport_ns": outside, "transport_percent": 100 * outside / cycle}


def pipeline(repeat: int, seconds: float) -> Rows:
    image, (program, env) = picture(), triton.perf_analyzer()
    for name, start in served.in_order(repeat):
        with example_packages(), tempfile.TemporaryDirectory() as directory:
            folder = Path(directory)
            repository = shutil.copytree(EXAMPLE / "models", folder / "models")
            for step in STEPS:
                with (repository / step / "1/model.py").open("a") as source:
                    source.write(STOPWATCH.format(step=step, log=str(folder / step)))
            element = base64.b64encode(struct.pack("<I", len(image)) + image).decode()
            (folder / "input.json").write_text(json.dumps({"data": [{"image": {"b64": element}}]}))
            with start(repository) as server:
                command = [str(program), "-m", "pipeline", "-i", "grpc", "-u", server.address("grpc")]
                command += [f"--input-data={folder}/input.json", "--stability-percentage=999"]
                command += [f"--measurement-interval={round(12000 * seconds)}"]
                result = subprocess.run(command, env=env, capture_output=True, text=True)
                if result.returncode:
                    sys.exit(f"{result.stdout}{result.stderr}\nperf_analyzer failed; see {server.log}")
            yield Key("pipeline", name, 0), read_stopwatches(folder)
