"""Gives a wheel its extension module: the committed module if the interpreter can load that, or else a new build.

TENSORDUCT_WHEEL_MACHINE, such as "aarch64", asks for that processor's wheel, whatever the interpreter is.
"""

import os
import runpy
import shlex
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Importing the package would load the module, which may not exist yet.
PROJECT = Path(__file__).resolve().parents[1]
platforms = SimpleNamespace(**runpy.run_path(str(PROJECT / "tensorduct/_loading/platforms.py")))
recipe = SimpleNamespace(**runpy.run_path(str(PROJECT / "building/recipe.py")))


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


class Hook(BuildHookInterface):  # type: ignore[type-arg]
    def dependencies(self) -> list[str]:
        # What is built with NumPy 2's headers runs on NumPy 1 too.
        return [] if chosen_machine() else ["numpy>=2"]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        machine = chosen_machine()
        built = "tensorduct/_core" + sysconfig.get_config_var("EXT_SUFFIX")
        if version == "editable":  # the package stays where it is
            if machine is None:
                compile_module(PROJECT / built)
            return

        build_data["pure_python"] = False
        if machine is None:
            self._directory = tempfile.TemporaryDirectory()
            module = Path(self._directory.name, "module.so")
            compile_module(module)
            build_data["force_include"][str(module)] = built
            build_data["infer_tag"] = True
        else:
            committed = f"tensorduct/_loading/{machine}.so"
            build_data["force_include"][str(PROJECT / committed)] = committed
            build_data["tag"] = "cp310-abi3-manylinux_{}_{}_{}".format(*platforms.OLDEST_GLIBC, machine)
