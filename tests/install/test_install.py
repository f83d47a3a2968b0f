"""Installs in each way that docs/deploy.md gives, and uses the result with the clone gone."""

import functools
import platform
import re
import shutil
import site
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import numpy as np
import pytest
from commands import NO_DOORS, PATIENCE, go, run, running

ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64", "s390x": "s390x"}
NATIVE = {machine: arch for arch, machine in ARCHITECTURES.items()}[platform.machine()]
WAYS = ["clone", "git-url", NATIVE]
# The demo starts a second copy of the command, which a foreign one cannot do without binfmt_misc.
EMULATED = [arch for arch in ARCHITECTURES if arch != NATIVE]


class Installation:
    """The command, the examples, and a virtual environment for the package."""

    def __init__(self, root):
        self.root = root
        self.command = [root / "bin/tensorduct"]
        self.examples = root / "examples"
        self.python = root / "bin/python"
        venv.create(root, symlinks=True)
        # The package's dependencies and its build backend come from this environment, so pip needs no index.
        self.packages = Path(sysconfig.get_path("purelib", vars={"base": root}))
        (self.packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))

    def pip_install(self, requirement, cwd=None):
        flags = "--no-index", "--no-build-isolation", "--no-cache-dir", "--disable-pip-version-check"
        run(self.python, "-m", "pip", "install", *flags, requirement, cwd=cwd)

    def from_clone(self, clone, requirement):
        go("install", "./cmd/tensorduct", cwd=clone, GOBIN=self.root / "bin")
        self.pip_install(requirement, cwd=clone)
        shutil.copytree(clone / "examples", self.examples)
        shutil.rmtree(clone)

    def from_release(self, dist, arch):
        (archive,) = dist.glob(f"*-linux-{arch}.tar.gz")
        run("tar", "-xzf", archive, "-C", self.root)
        unpacked = self.root / archive.name.removesuffix(".tar.gz")
        self.examples = unpacked / "examples"
        shutil.move(unpacked / "tensorduct", self.root / "bin")
        if arch == NATIVE:
            self.pip_install(*dist.glob("*-linux_*.whl"))
        else:
            self.command.insert(0, f"qemu-{ARCHITECTURES[arch]}")


@pytest.fixture(scope="session")
def dist(source, tmp_path_factory):
    directory = tmp_path_factory.mktemp("release")
    run("git", "clone", source, directory / "clone")
    run(directory / "clone/scripts/dist", cwd=directory, env={"PYTHON": sys.executable}, timeout=None)
    shutil.move(directory / "clone/dist", directory)
    shutil.rmtree(directory / "clone")
    return directory / "dist"


@pytest.fixture(scope="session")
def install(request, source, tmp_path_factory):
    @functools.cache
    def install(way):
        installation = Installation(tmp_path_factory.mktemp(way))
        clone = tmp_path_factory.mktemp("clone") / "tensorduct"
        if way == "clone":
            shutil.copytree(source, clone)
            installation.from_clone(clone, "./python")
        elif way == "git-url":
            run("git", "clone", source.as_uri(), clone)
            installation.from_clone(clone, f"git+{source.as_uri()}#subdirectory=python")
        else:
            installation.from_release(request.getfixturevalue("dist"), way)
        return installation

    return install


def test_every_release_file_has_a_checksum(dist):
    checked = run("sha256sum", "--check", "--strict", "SHA256SUMS", cwd=dist, env={"LC_ALL": "C"})
    (wheel,) = dist.glob("*-any.whl")
    version = wheel.name.split("-")[1]
    names = {f"tensorduct-{version}-linux-{arch}.tar.gz" for arch in ARCHITECTURES}
    python = f"cp{sys.version_info.major}{sys.version_info.minor}"
    names |= {f"tensorduct-{version}-{tag}.whl" for tag in ("py3-none-any", f"{python}-{python}-linux_x86_64")}
    assert set(checked.splitlines()) == {f"{name}: OK" for name in names}
    assert {path.name for path in dist.iterdir()} == names | {"SHA256SUMS"}


def test_without_a_compiler_the_wheel_is_the_pure_one(dist, source, outside):
    build = "-m", "hatchling", "build", "--target", "wheel", "--directory", outside
    run(sys.executable, *build, cwd=source / "python", env={"CC": outside / "absent"})
    (wheel,) = outside.iterdir()
    with zipfile.ZipFile(wheel) as built, zipfile.ZipFile(dist / wheel.name) as released:
        assert built.namelist() == released.namelist()
        assert not [name for name in built.namelist() if name.endswith(".so")]


@pytest.mark.parametrize("way", WAYS)
def test_the_package_has_its_c_parts(install, outside, way):
    check = "from tensorduct import _allocator, _express; assert _allocator.load() and _express.express"
    run(install(way).python, "-c", check, cwd=outside)


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_an_archive_has_the_manual_and_a_portable_command(install, source, arch):
    installation = install(arch)
    unpacked = installation.examples.parent
    for page in source / "README.md", *source.glob("docs/*.md"):
        assert (unpacked / page.relative_to(source)).read_bytes() == page.read_bytes()
    settings = set(run("go", "version", "-m", installation.command[-1]).split())
    assert {"CGO_ENABLED=0", "-trimpath=true", f"GOARCH={arch}"} <= settings


@pytest.mark.parametrize("way", WAYS + EMULATED)
def test_version(install, source, outside, way):
    output = run(*install(way).command, "--version", cwd=outside)
    assert re.fullmatch(r"tensorduct version \S+\n", output)
    if way in ARCHITECTURES:
        assert output.endswith(f"-{run('git', 'rev-parse', 'HEAD', cwd=source)[:12]}\n")


@pytest.mark.parametrize("way", WAYS)
def test_demo(install, outside, way):
    output = run(*install(way).command, "demo", cwd=outside, env={"TMPDIR": outside})
    assert "pixels" in output
    assert not list(outside.iterdir())


@pytest.mark.parametrize("way", WAYS + EMULATED)
def test_bash_completes(install, outside, way):
    launcher = outside / "tensorduct"
    launcher.write_text(f'#!/bin/sh\nexec {" ".join(map(str, install(way).command))} "$@"\n')
    launcher.chmod(0o755)
    (outside / "bashrc").write_text(
        f"PATH={outside}:$PATH\n"
        "source /usr/share/bash-completion/bash_completion\n"
        "source <(tensorduct completion bash)\n"
    )
    # Tab completes each line, and Ctrl-A goes to its start to make it an argument of echo.
    keys = b"tensorduct ser\t\x01echo \ntensorduct serve --model-rep\t\x01echo \n"
    env = {"HOME": outside, "INPUTRC": "/dev/null", "TERM": "dumb"}
    output = run("bash", "--rcfile", "bashrc", "-i", input=keys, cwd=outside, env=env, start_new_session=True)
    assert output.splitlines()[-2:] == ["tensorduct serve", "tensorduct serve --model-repository"]


@pytest.mark.parametrize("way", WAYS + EMULATED)
def test_the_command_alone_runs_a_triton_model(install, outside, way):
    installation = install(way)
    command, env = installation.command, {"TENSORDUCT_SOCKET": outside / "s", "TMPDIR": outside}
    shutil.copytree(installation.examples / "models/shout", outside / "models/shout")
    np.save(outside / "text.npy", np.array(["far from", "the clone"]))
    # This interpreter lacks the package, so the model runs on the copy that the command embeds.
    serve = "serve", "--model-repository", "models", "--python", sys.executable, *NO_DOORS
    with running(*command, *serve, cwd=outside, env=env) as daemon:
        files = "-i", "text=text.npy", "-o", "loud=loud.npy", "-o", "length=length.npy"
        run(*command, "infer", "shout", "--wait", "100s", *files, cwd=outside, env=env)
        daemon.terminate()
        assert daemon.wait(PATIENCE) == 0
    assert np.load(outside / "loud.npy").tolist() == [b"FAR FROM", b"THE CLONE"]
    assert np.load(outside / "length.npy").tolist() == [8, 9]


@pytest.mark.parametrize("way", WAYS)
def test_the_package_serves_and_calls(install, outside, way):
    installation = install(way)
    python, examples = installation.python, installation.examples / "python"
    options = {"cwd": outside, "env": {"TENSORDUCT_SOCKET": outside / "s"}}
    location = run(python, "-c", "import tensorduct; print(tensorduct.__file__)", **options)
    assert location == f"{installation.packages}/tensorduct/__init__.py\n"
    with (
        running(*installation.command, "serve", *NO_DOORS, **options),
        running(python, examples / "stub.py", **options),
    ):
        assert run(python, examples / "backend.py", **options) == "[0 2 4 6] ... 1998\n"
