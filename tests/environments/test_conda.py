"""A real conda-pack archive of conda-forge's Python, which is built against an old libc."""

import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pytest
from conftest import LARGE, ROOT
from interpreters import CACHE, OLDEST, interpreter
from repositories import VECTORS

REPORTER = """
def answer(self, request):
    return reply({"prefix": sys.prefix}, y=x_of(request) + 1)
"""
CALLER = """
import sys, numpy, tensorduct
with tensorduct.connect("m") as model:
    print(numpy.unique(model.call({"x": numpy.ones(1 << 20, "uint8")})["y"]))
"""


def in_environment(path):
    return VECTORS + f'parameters {{ key: "EXECUTION_ENV_PATH" value {{ string_value: "{path}" }} }}'


@pytest.fixture(scope="session")
def archive():
    """It is made once for a checkout."""
    archive, partial = CACHE / f"{OLDEST}.tar.gz", CACHE / "partial.tar.gz"
    if not archive.exists():
        packer = Path(sys.executable).with_name("conda-pack")
        prefix = interpreter(OLDEST).parents[1]
        subprocess.run([packer, "-qf", "--compress-level=0", "--prefix", prefix, "--output", partial], check=True)
        partial.rename(archive)
    return archive


def test_a_model_runs_in_a_conda_pack_archive(repository, world, archive, monkeypatch):
    directory = repository.add("m", REPORTER, in_environment("$$TRITON_MODEL_DIRECTORY/env.tar.gz")).parent
    (directory / "env.tar.gz").symlink_to(archive)
    response = repository.serve("m").call({"x": np.ones(LARGE, np.uint8)})
    assert (response["y"] == 2).all() and Path(response.params["prefix"], "conda-meta").is_dir()

    python = Path(response.params["prefix"], "bin/python")
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    assert world.start(python, "-B", "-c", CALLER, stdout=subprocess.PIPE).stdout.read() == b"[2]\n"
    (directory / "config.pbtxt").write_text(in_environment(python.parents[1]))
    assert subprocess.run(repository.command("check"), capture_output=True, text=True).stdout == "m: ok\n"
    assert repository.stop() == 0 and not python.exists()


def test_check_fails_where_numpy_is_there_but_does_not_work(repository, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "numpy.py").write_text("raise ImportError('built for another libc')")
    repository.add("m", config=in_environment(tmp_path / "env"))
    result = subprocess.run(repository.command("check"), capture_output=True, text=True)
    assert result.returncode == 1 and "cannot run a model: ImportError: built for another libc" in result.stdout
