"""Installs in each way that docs/deploy.md gives, and uses the result with the clone gone."""

import re
import shlex
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from commands import NO_DOORS, PATIENCE, environment, run, running
from installation import ARCHITECTURES, EMULATED, WAYS, Installation


def test_every_release_file_has_a_checksum(dist):
    checked = run("sha256sum", "--check", "--strict", "SHA256SUMS", cwd=dist, env={"LC_ALL": "C"})
    version = next(dist.glob("*.whl")).name.split("-")[1]
    names = {f"tensorduct-{version}-linux-{arch}.tar.gz" for arch in ARCHITECTURES}
    names |= {f"tensorduct-{version}-cp310-abi3-manylinux_2_28_{machine}.whl" for machine in ARCHITECTURES.values()}
    assert set(checked.splitlines()) == {f"{name}: OK" for name in names}
    assert {path.name for path in dist.iterdir()} == names | {"SHA256SUMS"}


@pytest.mark.parametrize("machine", ARCHITECTURES.values())
def test_a_wheel_has_its_own_committed_module_and_no_other(dist, source, machine):
    name = f"tensorduct/_loading/{machine}.so"
    with zipfile.ZipFile(*dist.glob(f"*_{machine}.whl")) as wheel:
        assert [member for member in wheel.namelist() if member.endswith(".so")] == [name]
        assert wheel.read(name) == (source / "python" / name).read_bytes()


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
    launcher.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, install(way).command))} "$@"\n')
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


SPAWN = """
import tensorduct
double = tensorduct.model(inputs={"x": "INT32"}, outputs={"y": "INT32"})(lambda x: 2 * x)
print(tensorduct.spawn(double).call({"x": [21]})["y"])
"""


@pytest.mark.parametrize(("arch", "machine"), ARCHITECTURES.items())
def test_a_wheel_has_its_archives_command(install, dist, arch, machine):
    with zipfile.ZipFile(*dist.glob(f"*_{machine}.whl")) as wheel:
        assert wheel.read("tensorduct/_launching/built/tensorduct") == install(arch).command[-1].read_bytes()


@pytest.mark.parametrize("way", WAYS)
def test_pip_is_enough(install, outside, way):
    installation = install(way)
    python, script = installation.python, installation.root / "bin/tensorduct"
    options = {"cwd": outside, "env": {"TENSORDUCT_SOCKET": outside / "s", "PATH": outside}}
    assert run(python, "-c", SPAWN, **options) == "[42]\n"
    assert run(python, "-m", "tensorduct", "--version", **options).startswith("tensorduct version")
    # With no python3 on the PATH, the model runs on the interpreter that the script was installed for.
    with running(script, "run", installation.examples / "python/stub.py:scale", *NO_DOORS, **options) as daemon:
        assert run(python, installation.examples / "python/backend.py", **options) == "[0 2 4 6] ... 1998\n"
        daemon.terminate()
        assert daemon.wait(PATIENCE) == 0


def test_without_go_the_package_says_how_to_get_the_command(install, source, tmp_path, outside):
    installation = Installation(tmp_path)
    installation.pip_install(source / "python", PATH=outside)
    assert not (tmp_path / "bin/tensorduct").exists()
    for args in ("-m", "tensorduct"), ("-c", SPAWN):
        result = subprocess.run(
            [installation.python, *args], cwd=outside, env=environment(PATH=outside), capture_output=True, text=True
        )
        assert result.returncode == 1
        assert re.search(r"since Go was not installed\. Install a release's wheel.* or install Go", result.stderr)
    separate = install("clone").command[0].parent
    assert run(installation.python, "-c", SPAWN, cwd=outside, env={"PATH": separate}) == "[42]\n"
