"""The committed modules of the other processors, in real interpreters under qemu."""

import platform
import subprocess

import numpy as np
import pytest
from conftest import ROOT
from interpreters import emulated_interpreter

MACHINES = [machine for machine in ("aarch64", "s390x") if machine != platform.machine()]
CONFIG = 'input { name: "x" data_type: TYPE_FP32 dims: -1 } output { name: "y" data_type: TYPE_FP32 dims: -1 }'
DOUBLER = """
def answer(self, request):
    return reply({"module": os.path.basename(sys.modules["tensorduct._core"].__file__)}, y=2 * x_of(request))
"""


@pytest.mark.parametrize("machine", MACHINES)
def test_a_model_computes_for_callers_of_both_processors(repository, world, monkeypatch, machine):
    python = emulated_interpreter(machine)
    repository.add("scale", DOUBLER, CONFIG)
    model = repository.serve("scale", "--python", python, "--disable-auto-complete-config")
    for length in 3, 1000, *[1 << 20] * 5:  # in the ring, lent, and at last from the allocator
        x = np.arange(length, dtype=np.float32)
        response = model.call({"x": x})
        assert np.array_equal(response["y"], 2 * x) and response.params["module"] == f"{machine}.so"

    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    caller = world.start(python, "-B", ROOT / "examples/python/backend.py", stdout=subprocess.PIPE)
    assert caller.stdout.read() == b"[0 2 4 6] ... 1998\n"
