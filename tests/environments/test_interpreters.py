"""The command alone runs models in an interpreter that has only NumPy, or else says what to build."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT
from interpreters import DEBIAN, FREE_THREADED, NEWEST, OLDEST, interpreter, pip_install

X = np.ones(4 << 20, np.uint8)
LEARNING_CALLS = 3  # after which the allocator puts the output in shared memory
REPORTER = """
def answer(self, request):
    y = x_of(request) + 1
    from importlib.util import find_spec
    maps = [line.split() for line in open("/proc/self/maps")]
    ranges = [[int(address, 16) for address in fields[0].split("-")] for fields in maps]
    (home,) = [fields for fields, (start, end) in zip(maps, ranges) if start <= y.ctypes.data < end]
    report = {
        "packages": [name for name in ("grpc", "google") if find_spec(name)],
        "module": sys.modules["tensorduct._core"].__file__,
        "code": [" ".join(fields[5:]) for fields in maps if "x" in fields[1]],
        "output_is_shared": home[1].endswith("s"),
    }
    return reply({"report": json.dumps(report)}, y=y)
"""
# The mount is in a namespace of its own, which ends with the daemon.
WITH_NOEXEC_TMPDIR = (
    *("unshare", "--mount", "--map-root-user", "sh", "-c"),
    'mount -t tmpfs -o noexec tmpfs "$TMPDIR" && exec "$@"',
    "sh",
)


@pytest.fixture(autouse=True)
def nothing_on_the_path(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)


def report_of(repository, python):
    repository.add("m", REPORTER)
    model = repository.serve("m", "--python", python)
    for _ in range(LEARNING_CALLS + 2):
        response = model.call({"x": X})
        assert np.array_equal(response["y"], X + 1)
    return json.loads(response.params["report"])


def check(repository, python):
    return subprocess.run(repository.command("check", "--python", python), capture_output=True, text=True)


@pytest.mark.parametrize("name", [DEBIAN, OLDEST, NEWEST])
def test_a_model_needs_only_numpy(repository, name):
    report = report_of(repository, interpreter(name))
    assert report["packages"] == []
    assert "/tensorduct-python-" in report["module"] and report["module"] in report["code"]
    assert report["output_is_shared"]
    assert check(repository, interpreter(name)).stdout == "m: ok\n"


def test_native_off_turns_off_only_the_allocator(repository, monkeypatch):
    monkeypatch.setenv("TENSORDUCT_NATIVE", "off")
    report = report_of(repository, interpreter(DEBIAN))
    assert report["module"] in report["code"] and not report["output_is_shared"]


@pytest.mark.parametrize("name", [DEBIAN, OLDEST])
def test_a_model_runs_where_tmp_is_noexec(repository, world, tmp_path, monkeypatch, name):
    python, start = interpreter(name), world.start
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setattr(world, "start", lambda *command, **options: start(*WITH_NOEXEC_TMPDIR, *command, **options))
    report = report_of(repository, python)
    assert report["module"].startswith(f"{tmp_path}/tmp/") and "/memfd:tensorduct-core (deleted)" in report["code"]
    assert report["output_is_shared"]


@pytest.fixture(scope="module")
def built_from_source(tmp_path_factory):
    """A folder that has the package, as pip installs it for free-threaded Python."""
    folder = tmp_path_factory.mktemp("packages")
    pip_install(interpreter(FREE_THREADED), "--no-deps", "--target", folder, ROOT / "python", check=True)
    return folder


def test_free_threaded_python_is_told_to_build_the_module(repository):
    python = interpreter(FREE_THREADED)
    advice = "no built module for free-threaded Python", f"{python} -m pip install", "./python"
    repository.add("m")
    checked = check(repository, python)
    assert checked.returncode == 1 and all(words in checked.stdout for words in advice), checked.stdout
    repository.start("--python", python)
    assert repository.daemon.wait() == 1
    assert all(words in repository.log() for words in advice) and "Traceback" not in repository.log()


def test_free_threaded_python_runs_a_model_on_the_module_that_pip_builds(repository, built_from_source, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(built_from_source))
    report = report_of(repository, interpreter(FREE_THREADED))
    assert Path(report["module"]).parent == built_from_source / "tensorduct"
    assert report["output_is_shared"]


def test_free_threaded_python_calls_and_serves(world, built_from_source, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(built_from_source))
    python, examples = interpreter(FREE_THREADED), ROOT / "examples/python"
    world.start(python, examples / "stub.py")
    assert world.start(python, examples / "backend.py", stdout=subprocess.PIPE).stdout.read() == b"[0 2 4 6] ... 1998\n"


def test_a_module_of_another_release_is_refused(repository, built_from_source, tmp_path, monkeypatch):
    other = shutil.copytree(built_from_source, tmp_path / "packages")
    (other / "tensorduct/_loading/sources.sha256").write_text("0" * 64 + "\n")
    monkeypatch.setenv("PYTHONPATH", str(other))
    repository.add("m")
    checked = check(repository, interpreter(FREE_THREADED))
    assert checked.returncode == 1 and "is of another release" in checked.stdout


def test_a_build_from_source_says_that_it_needs_a_compiler(tmp_path):
    options = {"env": os.environ | {"CC": str(tmp_path / "absent")}, "capture_output": True, "text": True}
    result = pip_install(interpreter(FREE_THREADED), "--no-deps", "--target", tmp_path, ROOT / "python", **options)
    assert result.returncode != 0 and "absent could not build the module" in result.stderr
