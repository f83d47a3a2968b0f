"""From nothing to a NumPy function's first answer: tensorduct's spawn, beside multiprocessing's."""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from .results import Key, Rows

STARTS = 7

# Each program has made its own imports before the clock starts, and prints nanoseconds.
PROGRAMS = {
    "tensorduct": """
import time

import numpy as np
import tensorduct

@tensorduct.model(inputs={"x": "FP32"}, outputs={"y": "FP32"})
def double(x):
    return np.multiply(x, 2)

began = time.perf_counter_ns()
with tensorduct.spawn(double) as model:
    y = model.call({"x": np.ones(16, np.float32)})["y"]
    print(time.perf_counter_ns() - began)
assert y.sum() == 32
""",
    "multiprocessing": """
import multiprocessing
import time

import numpy as np

def double(pipe):
    pipe.send(np.multiply(pipe.recv(), 2))

if __name__ == "__main__":
    began = time.perf_counter_ns()
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=double, args=[theirs])
    process.start()
    ours.send(np.ones(16, np.float32))
    y = ours.recv()
    print(time.perf_counter_ns() - began)
    process.join()
    assert y.sum() == 32
""",
}


def first_answer(_repeat: int, _seconds: float) -> Rows:
    """Each start is a new program's first. The two take turns, after one start each that fills the caches."""
    times: dict[str, list[int]] = {name: [] for name in PROGRAMS}
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(1 + STARTS):
            for name, text in PROGRAMS.items():
                program = Path(folder, f"with_{name}.py")
                program.write_text(text)
                times[name].append(int(subprocess.check_output([sys.executable, program], env=env)))
    for name, taken in times.items():
        yield Key("spawn", name, 0), {"p50_ns": statistics.median(taken[1:])}
