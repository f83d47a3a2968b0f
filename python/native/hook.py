"""Adds the optional C parts to a wheel: each that compiles, unless TENSORDUCT_NATIVE is "off"."""

import importlib.machinery
import os
import runpy
import shlex
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

import numpy
from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Hook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if os.environ.get("TENSORDUCT_NATIVE") == "off":
            return
        self._directory = tempfile.TemporaryDirectory()
        root, files = Path(self.root), build_data["force_include"]
        if self._compile(files, "liballocator.so", "native/allocator.c"):
            build_data["pure_python"] = False
            build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_").replace(".", "_")
        digest = runpy.run_path(str(root / "tensorduct/_sources.py"))["digest"]()
        arguments = [
            f"-I{numpy.get_include()}",  # first: Debian puts its own NumPy's headers among Python's
            f"-I{sysconfig.get_path('include')}",
            f'-DSOURCES="{digest}"',
            "-Werror=implicit-function-declaration",
            "-fvisibility=hidden",
            "-fno-plt",
            *sorted(str(path.relative_to(root)) for path in root.glob("native/*/*.c")),
        ]
        if self._compile(files, "_native" + importlib.machinery.EXTENSION_SUFFIXES[0], *arguments):
            build_data.pop("tag", None)
            build_data["pure_python"], build_data["infer_tag"] = False, True

    def _compile(self, files: dict[str, str], name: str, *arguments: str) -> bool:
        library = os.path.join(self._directory.name, name)
        compiler = shlex.split(os.environ.get("CC") or "cc")
        flags = "-std=gnu11", "-O2", "-s", "-DNDEBUG", "-shared", "-fPIC", "-pthread"
        try:
            subprocess.run([*compiler, *flags, "-o", library, *arguments], cwd=self.root, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"building without the optional {name}: {error}")
            return False
        files[library] = f"tensorduct/{name}"
        return True
