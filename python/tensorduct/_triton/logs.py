"""Keeps what a stub logs, `pb_utils.Logger` included, apart from what its model does to `logging` and `sys.stderr`."""

import contextlib
import json
import logging
import os
import threading
import traceback
from typing import Any

from .._base.errors import log

# internal/supervisor/output.go reads the records.
_RECORD_MARK = "\x1e"
_LEVELS = ("DEBUG", "DEBUG", "INFO", "WARN", "ERROR")  # by a tenth of logging's level
_MOST_CHARACTERS = 16 << 10


class _DirectLogger(logging.Logger):
    """Has no handlers, filters or switches that a configuration could reach."""

    descriptor: int
    key: str  # tells a record from a text that the model prints
    writing: threading.RLock  # since a full pipe takes a long record in pieces
    least_level: int

    def isEnabledFor(self, level: int) -> bool:
        return level >= self.least_level

    def _log(self, level: int, msg: object, args: Any, exc_info: Any = None, *_: Any, **__: Any) -> None:
        text = str(msg) % args if args else str(msg)
        if isinstance(exc_info, BaseException):
            text += "\n" + "".join(traceback.format_exception(exc_info))
        if len(text) > _MOST_CHARACTERS:
            text = f"{text[: _MOST_CHARACTERS // 2]} ... {text[-_MOST_CHARACTERS // 2 :]}"
        record = json.dumps({"level": _LEVELS[min(level // 10, len(_LEVELS) - 1)], "text": text.rstrip("\n")})
        with self.writing, contextlib.suppress(OSError), open(self.descriptor, "wb", closefd=False) as output:
            output.write(f"{_RECORD_MARK}{self.key}{record}\n".encode())


def _renew_lock() -> None:
    _DirectLogger.writing = threading.RLock()


def write_directly(verbose: bool) -> None:
    _renew_lock()
    os.register_at_fork(after_in_child=_renew_lock)  # another thread may hold the lock at a fork
    _DirectLogger.key = os.environ.get("TENSORDUCT_LOG_KEY", "")
    _DirectLogger.descriptor = os.dup(2)
    _DirectLogger.least_level = logging.DEBUG if verbose else logging.INFO
    log.__class__ = _DirectLogger  # in place, since other modules hold the logger
