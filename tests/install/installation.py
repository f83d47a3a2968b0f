"""The ways to install that docs/deploy.md gives."""

import platform
import shutil
import site
import sysconfig
import venv
from pathlib import Path

from commands import go, run

ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64", "s390x": "s390x"}
NATIVE = {machine: arch for arch, machine in ARCHITECTURES.items()}[platform.machine()]
WAYS = ["clone", "git-url", NATIVE]
# The demo starts a second copy of the command, which a foreign one cannot do without binfmt_misc.
EMULATED = [arch for arch in ARCHITECTURES if arch != NATIVE]


class Installation:
    """The command, the examples, and a virtual environment for the package."""

    def __init__(self, root):
        self.root = root
        self.command = [root / "standalone/tensorduct"]  # apart from the script that the package installs
        self.examples = root / "examples"
        self.python = root / "bin/python"
        venv.create(root, symlinks=True)
        (root / "standalone").mkdir()
        # The package's dependencies and its build backend come from this environment, so pip needs no index.
        self.packages = Path(sysconfig.get_path("purelib", vars={"base": root}))
        (self.packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))

    def pip_install(self, requirement, cwd=None, **env):
        flags = "--no-index", "--no-build-isolation", "--no-cache-dir", "--disable-pip-version-check"
        no_compiler = {"CC": self.root / "absent"}
        run(self.python, "-m", "pip", "install", *flags, requirement, cwd=cwd, env=no_compiler | env, timeout=None)

    def from_clone(self, clone, requirement):
        go("install", "./cmd/tensorduct", cwd=clone, GOBIN=self.root / "standalone")
        self.pip_install(requirement, cwd=clone)
        shutil.copytree(clone / "examples", self.examples)
        shutil.rmtree(clone)

    def from_release(self, dist, arch):
        (archive,) = dist.glob(f"*-linux-{arch}.tar.gz")
        run("tar", "-xzf", archive, "-C", self.root)
        unpacked = self.root / archive.name.removesuffix(".tar.gz")
        self.examples = unpacked / "examples"
        shutil.move(unpacked / "tensorduct", self.root / "standalone")
        if arch == NATIVE:
            self.pip_install(*dist.glob(f"*_{ARCHITECTURES[arch]}.whl"))
        else:
            self.command.insert(0, f"qemu-{ARCHITECTURES[arch]}")
