"""Finds the command `tensorduct`. The script of that name runs this file by itself, outside the package."""

import os
import signal
import sys
from typing import NoReturn

_BUILT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "built")  # by python/building/hook.py


def _can_run(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def _why_absent() -> str:
    try:
        with open(os.path.join(_BUILT, "obstacle.txt"), encoding="utf-8") as file:
            return f"this package was built without the command, since {file.read()}"
    except OSError:
        return f"this package has none that can run in {_BUILT}"


def find() -> str:
    """Returns $TENSORDUCT_COMMAND, or the package's own command, or a command that was installed separately."""
    chosen = os.environ.get("TENSORDUCT_COMMAND")
    if chosen:
        if not _can_run(chosen):
            raise FileNotFoundError(f"TENSORDUCT_COMMAND is {chosen!r}, which is not a file that can be run")
        return os.path.abspath(chosen)
    for folder in _BUILT, os.path.dirname(sys.executable), *os.get_exec_path():
        path = os.path.join(folder, "tensorduct")
        if os.path.isabs(path) and _can_run(path) and not _is_our_script(path):
            return path
    raise FileNotFoundError(
        f"the command tensorduct is not on the PATH, and {_why_absent()}. Install a release's wheel, which has the "
        f"command, or install Go and run this in a clone: {sys.executable} -m pip install --force-reinstall --no-deps "
        "./python"
    )


def _is_our_script(path: str) -> bool:
    """Such a script could lead back here."""
    try:
        with open(path, "rb") as file:
            start = file.read(4096)
    except OSError:
        return False
    return start.startswith(b"#!") and b"_tensorduct_command" in start


def become() -> NoReturn:
    """Replaces this process with the command, whose models then run on this interpreter by default."""
    os.environ.setdefault("TENSORDUCT_PYTHON", sys.executable)
    for ignored_by_python in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        command = find()
        os.execv(command, [command, *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"tensorduct: {error}")
