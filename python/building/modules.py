"""Builds the extension module with a pinned compiler and pinned headers, so that every host gets the same bytes.

The Makefile installs those, and runs this script.
"""

import argparse
import hashlib
import platform
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
import recipe

MACHINES = "x86_64", "aarch64", "s390x"
GLIBC = "2.28"  # as in tensorduct/_loading/platforms.py
PACKAGE = recipe.ROOT / "python/tensorduct"
COMMITTED = PACKAGE / "_loading"
LOCAL = PACKAGE / "_core.abi3.so"


def build(machine: str, python_headers: Path, output: Path, *extra_flags: str) -> None:
    command = [sys.executable, "-m", "ziglang", "cc", "-target", f"{machine}-linux-gnu.{GLIBC}", recipe.STABLE_ABI]
    command += ["-Wall", "-Wextra", "-Wshadow", "-Werror", *extra_flags]
    if machine == "s390x":
        # The headers are amd64's. Of the settings in them that the stable ABI uses, only the byte order differs.
        command.append("-DWORDS_BIGENDIAN=1")
        command.append("-Wno-unused-command-line-argument")  # clang has no -fno-plt for this processor
    else:
        command.append("-flto")  # with which lld cannot link s390x's thread-local variables
    command += recipe.arguments(numpy.get_include(), python_headers, output)
    if subprocess.run(command, cwd=recipe.ROOT).returncode != 0:
        sys.exit(f"the module for {machine} does not compile")


def digest_of_sources() -> str:
    digest = hashlib.sha256()
    for name in recipe.files("*.[ch]"):
        digest.update(name.encode() + b"\0" + (recipe.ROOT / name).read_bytes() + b"\0")
    return digest.hexdigest()


def build_all(python_headers: Path, folder: Path) -> None:
    """Fills the folder with the files that are committed."""
    with ThreadPoolExecutor() as pool:
        builds = [pool.submit(build, machine, python_headers, folder / f"{machine}.so", "-s") for machine in MACHINES]
    for finished in builds:
        finished.result()
    (folder / "sources.sha256").write_text(digest_of_sources() + "\n")


def replace(source: Path, target: Path) -> None:
    """Makes a new file, since a running process may have mapped the old file."""
    target.unlink(missing_ok=True)
    shutil.copyfile(source, target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    actions = "local: this host's module, with symbols; write: the committed modules; compare: check those"
    parser.add_argument("action", choices=["local", "write", "compare"], help=actions)
    parser.add_argument("python_headers", type=Path, help="the folder that has CPython 3.10's Python.h")
    args = parser.parse_args()
    headers = args.python_headers.resolve()

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if args.action == "local":
            build(platform.machine(), headers, folder / LOCAL.name, "-g")
            replace(folder / LOCAL.name, LOCAL)
        elif args.action == "write":
            build_all(headers, folder)
            for file in folder.iterdir():
                replace(file, COMMITTED / file.name)
            LOCAL.unlink(missing_ok=True)
        else:
            build_all(headers, folder)
            stale = [file.name for file in sorted(folder.iterdir()) if not is_committed(file)]
            if stale:
                sys.exit(f"the C sources do not give {', '.join(stale)} in {COMMITTED}: run 'make modules', and commit")
            print(f"the C sources give the committed modules for {', '.join(MACHINES)}")


def is_committed(file: Path) -> bool:
    committed = COMMITTED / file.name
    return committed.exists() and committed.read_bytes() == file.read_bytes()


if __name__ == "__main__":
    main()
