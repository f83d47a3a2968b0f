"""Adds the allocator to a wheel, if a C compiler works and TENSORDUCT_ALLOCATOR is not "off"."""

import os
import shlex
import subprocess
import sysconfig
import tempfile
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Hook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if os.environ.get("TENSORDUCT_ALLOCATOR") == "off":
            return
        self._directory = tempfile.TemporaryDirectory()
        library = os.path.join(self._directory.name, "liballocator.so")
        compiler = shlex.split(os.environ.get("CC") or "cc")
        try:
            flags = "-std=c11", "-O2", "-s", "-shared", "-fPIC", "-pthread"
            subprocess.run([*compiler, *flags, "-o", library, "native/allocator.c"], cwd=self.root, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"building without the optional allocator: {error}")
            return
        build_data["force_include"][library] = "tensorduct/liballocator.so"
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_").replace(".", "_")
