"""What the extension module `tensorduct._core` is made of, whichever compiler builds it."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
STABLE_ABI = "-DPy_LIMITED_API=0x030A0000"  # of CPython 3.10

_SOURCE_FOLDERS = "core/include", "core/src", "python/native"
_FLAGS = (
    *("-std=c11", "-D_GNU_SOURCE", "-O2", "-DNDEBUG", "-pthread", "-fPIC", "-fno-plt"),
    *("-fvisibility=hidden", "-DTD_API="),  # only the module's entry point is exported
    *("-Icore/include", "-Icore/src"),
    "-shared",
    "-Wl,-z,nodelete",  # the core's thread and its signal handler outlast any user
)


def files(pattern: str) -> list[str]:
    """Returns the matching source files, relative to ROOT and in a fixed order."""
    return sorted(str(path.relative_to(ROOT)) for folder in _SOURCE_FOLDERS for path in (ROOT / folder).glob(pattern))


def arguments(numpy_headers: str | Path, python_headers: str | Path, output: str | Path) -> list[str]:
    """Returns the arguments of a compiler that runs in ROOT."""
    # NumPy's come first, because Debian puts its own NumPy's headers among Python's.
    headers = "-isystem", str(numpy_headers), "-isystem", str(python_headers)
    return [*_FLAGS, *headers, "-o", str(output), *files("*.c")]
