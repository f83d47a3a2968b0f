"""Real interpreters that have pip, NumPy and nothing else. Each is made once for a checkout."""

import shutil
import subprocess

import pytest
from conftest import ROOT

CACHE = ROOT.resolve() / ".cache/interpreters"
DEBIAN, OLDEST, NEWEST, FREE_THREADED = "debian", "conda-3.10", "conda-3.15", "conda-3.14t"
CONDA_PACKAGES = {OLDEST: "python=3.10", NEWEST: "python=3.15", FREE_THREADED: "python=3.14=*_cp314t"}


def pip_install(python, *arguments, **options):
    pip = python, "-m", "pip", "--disable-pip-version-check"
    return subprocess.run([*pip, "install", "--quiet", "--no-compile", *arguments], **options)


def create(name, prefix):
    if name == DEBIAN:
        subprocess.run(["/usr/bin/python3", "-m", "venv", prefix], check=True)
        return
    if not shutil.which("micromamba"):
        pytest.fail("this test needs micromamba on the PATH, to install conda-forge's Python", pytrace=False)
    command = "micromamba", "create", "--quiet", "--yes", "--override-channels", "--channel", "conda-forge"
    subprocess.run([*command, "--prefix", prefix, CONDA_PACKAGES[name]], check=True)


def interpreter(name):
    prefix, finished = CACHE / name, CACHE / f"{name}.finished"
    if not finished.exists():
        shutil.rmtree(prefix, ignore_errors=True)
        CACHE.mkdir(parents=True, exist_ok=True)
        create(name, prefix)
        pip_install(prefix / "bin/python", "--only-binary=:all:", "numpy", check=True)
        finished.touch()
    return prefix / "bin/python"


def emulated_interpreter(machine):
    """Returns a script that runs Debian's Python for another processor under qemu."""
    python = CACHE / machine / "python"
    if not python.exists():
        shutil.rmtree(python.parent, ignore_errors=True)
        subprocess.run([ROOT / "scripts/foreign-python", machine, python.parent], check=True)
    return python
