"""Stubs and callers whose kernel refuses what gVisor does. Linux before 5.14 refuses a part of that."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import test_allocator
from conftest import LARGE, ROOT, eventually
from test_allocator import serve  # noqa: F401 - a fixture

REFUSING = sys.executable, Path(__file__).with_name("refusing.py")


@pytest.fixture(autouse=True)
def under_gvisor(world, monkeypatch):
    """Applies to every process that a test starts."""
    start = world.start
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"), prepend=os.pathsep)
    monkeypatch.setattr(world, "start", lambda *command, **options: start(*REFUSING, *command, **options))


def shared_bytes(pid):
    """Returns the memory behind a process's segments, as the kernel counts it."""
    total = 0
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_blocks * 512 if "memfd:" in os.readlink(path) else 0
    return total


@pytest.mark.parametrize("language", ["go", "python"])
def test_a_stub_outlives_its_callers_and_gives_their_memory_back(world, language):
    stub = world.go("lab-stub") if language == "go" else world.python("lab")
    for value in 1, 2:
        with world.connect("lab") as model:
            responses = [model.call({"x": np.full(size * LARGE, value, np.uint8)}) for size in (1, 3, 8)]
            assert all((response["next"] == value + 1).all() for response in responses)
            assert shared_bytes(stub.pid) > 12 * LARGE
            del responses
        eventually(lambda: shared_bytes(stub.pid) < LARGE)
    caller = world.go("lab-backend", stdout=subprocess.PIPE)
    assert b"holding\n" in caller.stdout
    caller.kill()
    eventually(lambda: shared_bytes(stub.pid) < LARGE)
    assert stub.poll() is None


KEEPER = """
def answer(self, request):
    if asked(request) == "keep":
        self.kept = x_of(request)
    return reply(y=self.kept.copy())
"""
REUSER = """
import numpy as np, tensorduct
with tensorduct.connect("m", wait=100) as model:
    x = model.empty(1 << 20, "UINT8")
    x[:] = 1
    model.call({"x": x}, params={"do": "keep"})
    x[:] = 2
    print(np.unique(model.call({"x": x})["y"]))
"""


def test_a_kept_input_does_not_change_when_its_caller_reuses_the_array(repository, world):
    repository.add("m", KEEPER)
    repository.start("--disable-auto-complete-config")
    caller = world.start(sys.executable, "-c", REUSER, stdout=subprocess.PIPE)
    assert caller.stdout.read() == b"[1]\n" and caller.wait() == 0


def test_the_allocator_erases_its_wrong_guesses(serve, world):  # noqa: F811
    test_allocator.test_a_wrong_guess_leaves_nothing_with_the_caller(serve, world)


def test_the_allocator_makes_a_kept_array_private_and_loses_no_write(serve, world, repository):  # noqa: F811
    test_allocator.test_a_kept_array_is_the_models_alone(serve, world, repository)
