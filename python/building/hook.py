"""Gives a wheel its extension module: the committed module if the interpreter can load that, or else a new build.

TENSORDUCT_WHEEL_MACHINE, such as "aarch64", asks for that processor's wheel, whatever the interpreter is.

A wheel also gets the command: the file that TENSORDUCT_WHEEL_COMMAND names, or else a new build if Go can make one.
"""

import os
import runpy
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface

# Importing the package would load the module, which may not exist yet.
PROJECT = Path(__file__).resolve().parents[1]
platforms = SimpleNamespace(**runpy.run_path(str(PROJECT / "tensorduct/_loading/platforms.py")))
recipe = SimpleNamespace(**runpy.run_path(str(PROJECT / "building/recipe.py")))

BUILT = "tensorduct/_launching/built"  # where tensorduct/_launching/command.py looks
SCRIPT = "_tensorduct_command"
GO_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "s390x": "s390x"}


def chosen_machine() -> str | None:
    """Returns the processor whose committed module is to be used, or None for a build from source."""
    asked = os.environ.get("TENSORDUCT_WHEEL_MACHINE")
    if not asked:
        return None if platforms.obstacle() else os.uname().machine
    if asked not in platforms.MACHINES:
        raise ValueError(f"TENSORDUCT_WHEEL_MACHINE is {asked!r}; choose from {', '.join(platforms.MACHINES)}")
    return asked


def compile_module(output: Path) -> None:
    import numpy

    compiler = shlex.split(os.environ.get("CC") or "cc")
    arguments = recipe.arguments(numpy.get_include(), sysconfig.get_path("include"), output)
    try:
        subprocess.run([*compiler, "-s", *arguments], cwd=recipe.ROOT, check=True)
    except (OSError, subprocess.CalledProcessError):
        raise RuntimeError(
            f"tensorduct has no built module for {platforms.obstacle()}, and {compiler[0]} could not build the module. "
            "That needs a whole clone, a C compiler (set CC to choose one), and this Python's headers"
        ) from None


def obstacle_to_command() -> str | None:
    if shutil.which("go") is None:
        return "Go was not installed"
    if not (recipe.ROOT / "cmd/tensorduct").is_dir():
        return "its source was not a whole clone"
    return None


def compile_command(machine: str | None, output: Path) -> str | None:
    """Returns why the command could not be built, or None."""
    target = {"CGO_ENABLED": "0", "GOOS": "linux", "GOARCH": GO_ARCHITECTURES.get(machine or "", "")}
    command = ["go", "build", "-trimpath", "-ldflags=-s -w", "-o", str(output), "./cmd/tensorduct"]
    result = subprocess.run(command, cwd=recipe.ROOT, env=os.environ | target, capture_output=True, text=True)
    return None if result.returncode == 0 else f"go build failed ({result.stderr.strip()[-1000:]})"


def provide_command(machine: str | None, folder: Path) -> None:
    """Makes a folder with the command, or else with the reason for its absence."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    given = os.environ.get("TENSORDUCT_WHEEL_COMMAND")
    if given:
        shutil.copy(given, folder / "tensorduct")
        return
    obstacle = obstacle_to_command() or compile_command(machine, folder / "tensorduct")
    if obstacle is not None:
        (folder / "obstacle.txt").write_text(obstacle, encoding="utf-8")


class Scripts(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        # A script with no command might take the place of a command that was installed separately.
        has_command = os.environ.get("TENSORDUCT_WHEEL_COMMAND") or obstacle_to_command() is None
        metadata["scripts"] = {"tensorduct": f"{SCRIPT}:main"} if has_command else {}


class Hook(BuildHookInterface):  # type: ignore[type-arg]
    def dependencies(self) -> list[str]:
        # What is built with NumPy 2's headers runs on NumPy 1 too.
        return [] if chosen_machine() else ["numpy>=2"]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        machine = chosen_machine()
        built = "tensorduct/_core" + sysconfig.get_config_var("EXT_SUFFIX")
        self._directory = tempfile.TemporaryDirectory()
        command_folder = PROJECT / BUILT if version == "editable" else Path(self._directory.name, "built")
        provide_command(machine, command_folder)
        if version == "editable":  # the package stays where it is
            if machine is None:
                compile_module(PROJECT / built)
            return

        build_data["pure_python"] = False
        build_data["force_include"][str(command_folder)] = BUILT
        build_data["force_include"][str(PROJECT / f"{SCRIPT}.py")] = f"{SCRIPT}.py"
        if machine is None:
            module = Path(self._directory.name, "module.so")
            compile_module(module)
            build_data["force_include"][str(module)] = built
            build_data["infer_tag"] = True
        else:
            committed = f"tensorduct/_loading/{machine}.so"
            build_data["force_include"][str(PROJECT / committed)] = committed
            build_data["tag"] = "cp310-abi3-manylinux_{}_{}_{}".format(*platforms.OLDEST_GLIBC, machine)
