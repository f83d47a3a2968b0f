"""Builds the C, C++ and Rust examples from a release archive, as docs/c.md says, and runs them with each peer."""

import os
import re
import shutil

import numpy as np
import pytest
from commands import NO_DOORS, PATIENCE, go, run, running
from installation import ARCHITECTURES, EMULATED, NATIVE

LANGUAGES = "c", "cpp", "rust"
PEERS = "go", "python"
RESULT = "[0 2 4 6] ... 1998\n"


def library_settings(installation):
    return {"PKG_CONFIG_PATH": installation.examples.parent / "lib/pkgconfig"}


@pytest.fixture(scope="session")
def programs(install, source, tmp_path_factory):
    """The command of each example, by its language and its role."""
    installation, built = install(NATIVE), tmp_path_factory.mktemp("examples")
    examples, options = installation.examples, {"env": library_settings(installation), "timeout": None}
    for language in "c", "cpp":
        run("make", "-C", examples / language, f"BUILD={built / language}", **options)
    run("cargo", "build", "--locked", "--target-dir", built / "cargo", cwd=examples / "rust", **options)
    shutil.move(built / "cargo/debug", built / "rust")
    go("build", "-o", f"{built}/go/", "./examples/backend", "./examples/stub", cwd=source)

    def command(language, role):
        if language == "python":
            return installation.python, examples / f"python/{role}.py"
        return (built / language / role,)

    return command


@pytest.fixture
def daemon(install, outside):
    """The options with which a program reaches a running daemon."""
    options = {"cwd": outside, "env": {"TENSORDUCT_SOCKET": outside / "s"}}
    with running(*install(NATIVE).command, "serve", *NO_DOORS, **options):
        yield options


@pytest.mark.parametrize("language", LANGUAGES + PEERS)
def test_every_backend_calls_the_stub(install, programs, daemon, outside, language):
    with running(*programs(language, "stub"), **daemon):
        for caller in LANGUAGES + PEERS:
            assert run(*programs(caller, "backend"), **daemon) == RESULT, caller

        # No example backend reads the second output, or sends a tensor that is too large for the ring.
        np.save(outside / "x.npy", np.full(1 << 20, 3, np.float32))
        run(*install(NATIVE).command, "infer", "scale", "-i", "x=x.npy", "-o", "y=y.npy", "-o", "sum=sum.npy", **daemon)
    assert np.array_equal(np.load(outside / "y.npy"), np.full(1 << 20, 6, np.float32))
    assert np.load(outside / "sum.npy") == 3 << 20


def test_the_c_stub_stops_on_sigterm(programs, daemon):
    with running(*programs("c", "stub"), **daemon) as stub:
        assert run(*programs("c", "backend"), **daemon) == RESULT
        stub.terminate()
        assert stub.wait(PATIENCE) == 0


@pytest.mark.parametrize("arch", EMULATED)
def test_the_library_of_another_processor_works(install, programs, daemon, outside, arch):
    """The stub has the static library in it, and the backend loads the shared library."""
    installation, machine = install(arch), ARCHITECTURES[arch]
    compiler = os.environ["ZIG"], "cc", "-target", f"{machine}-linux-gnu.2.28", "-O2"
    examples, settings = installation.examples / "c", library_settings(installation)
    stub = outside / "stub"
    run("make", "-C", examples, f"CC={' '.join(compiler)}", f"BUILD={outside}", stub, env=settings, timeout=None)
    flags = run("pkg-config", "--cflags", "--libs", "tensorduct", env=settings).split()
    run(*compiler, "-o", outside / "backend", examples / "backend.c", *flags, timeout=None)

    libraries = installation.examples.parent / "lib"
    emulator = f"qemu-{machine}", "-L", f"/usr/{machine}-linux-gnu", "-E", f"LD_LIBRARY_PATH={libraries}"
    with running(*emulator, stub, **daemon):
        assert run(*programs("go", "backend"), **daemon) == RESULT
        assert run(*emulator, outside / "backend", **daemon) == RESULT


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_the_shared_library_exports_the_header_and_nothing_else(install, arch):
    unpacked = install(arch).examples.parent
    declared = re.findall(r"^TD_API [^(]*?(\w+)\(", (unpacked / "include/tensorduct.h").read_text(), re.MULTILINE)
    symbols = run("readelf", "--dyn-syms", "--wide", unpacked / "lib/libtensorduct.so").splitlines()
    exported = [line.split()[-1] for line in symbols if " GLOBAL " in line and " UND " not in line]
    assert declared and sorted(exported) == sorted(declared)


def test_the_rust_example_has_the_fields_of_the_headers_structs(source):
    """A missing field would be read from whatever lies beyond the struct, which a run need not show."""
    header = re.sub("//.*", "", (source / "core/include/tensorduct.h").read_text())
    structs = re.findall(r"pub struct (\w+) \{(.*?)\}", (source / "examples/rust/src/ffi.rs").read_text(), re.DOTALL)
    assert structs
    for name, body in structs:
        (declared,) = re.findall(rf"typedef struct {name} \{{(.*?)\}}", header, re.DOTALL)
        assert re.findall(r"pub (\w+):", body) == re.findall(r"(\w+);", declared), name
