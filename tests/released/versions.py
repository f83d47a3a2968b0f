"""Builds today's tree and the released ones, with the same user programs for each."""

import os
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
import venv
from dataclasses import dataclass
from pathlib import Path

from daemon import PACKAGE, ROOT, go_build

# Every released commit. Today's code must work with each.
RELEASES = ["7ca144e822292d1a40e0a99e1d664a56d9e6282c"]

HERE = Path(__file__).resolve().parent
CACHE = ROOT / ".cache" / "released"
PEER = "tests/released/peer"


@dataclass
class Version:
    source: Path
    command: Path
    go_peer: Path
    environment: Path  # a virtual environment that has its Python package

    def peer(self, language):
        """Returns the command line of the user's program in "go" or "python"."""
        return [self.go_peer] if language == "go" else [self.environment / "bin" / "python", HERE / "peer.py"]


def build(source, package_path, directory):
    environment = directory / "environment"
    venv.create(environment, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": environment}))
    (packages / "paths.pth").write_text("\n".join([*package_path, *site.getsitepackages()]))
    command = go_build(source, "./cmd/tensorduct", directory / "tensorduct")
    return Version(source, command, go_build(source, f"./{PEER}", directory / "peer"), environment)


def build_today(directory):
    return build(ROOT, [PACKAGE], directory)


def build_release(commit, directory):
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    assert archive.returncode == 0, (
        f"the released commit {commit} is not in this clone's history. If the clone is shallow, run "
        f'"git fetch --unshallow". Git said: {archive.stderr.decode()}'
    )
    source = directory / "source"
    source.mkdir()
    subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)
    shutil.copytree(ROOT / PEER, source / PEER, dirs_exist_ok=True)
    return build(source, [str(install_package(commit, source))], directory)


def install_package(commit, source):
    """Installs a release's Python package with its C parts, once, using the build tools of "make test"."""
    target = CACHE / f"{commit}-{sys.implementation.cache_tag}"
    if not target.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as directory:
            python = os.environ.get("TENSORDUCT_TEST_PYTHON", ROOT / ".cache/requirements/bin/python")
            options = ["--quiet", "--disable-pip-version-check", "--no-deps", "--no-build-isolation"]
            installed = Path(directory, "installed")
            subprocess.run(
                [python, "-m", "pip", "install", *options, "--target", installed, source / "python"], check=True
            )
            assert list(installed.glob("tensorduct/*.so")), "the release's C parts were not built"
            installed.rename(target)
    return target
