"""Keeps what a stub logs, `pb_utils.Logger` included, apart from what its model does to `logging` and `sys.stderr`."""

import contextlib
import logging
import os
import traceback
from typing import Any

from .._base.errors import log


class _DirectLogger(logging.Logger):
    """Has no handlers, filters or switches that a configuration could reach."""

    descriptor: int
    least_level: int

    def isEnabledFor(self, level: int) -> bool:
        return level >= self.least_level

    def _log(self, level: int, msg: object, args: Any, exc_info: Any = None, *_: Any, **__: Any) -> None:
        text = f"{logging.getLevelName(level)} {str(msg) % args if args else msg}\n"
        if isinstance(exc_info, BaseException):
            text += "".join(traceback.format_exception(exc_info))
        with contextlib.suppress(OSError), open(self.descriptor, "wb", closefd=False) as output:
            output.write(text.encode(errors="backslashreplace"))


def write_directly(verbose: bool) -> None:
    _DirectLogger.descriptor = os.dup(2)
    _DirectLogger.least_level = logging.DEBUG if verbose else logging.INFO
    log.__class__ = _DirectLogger  # in place, since other modules hold the logger
