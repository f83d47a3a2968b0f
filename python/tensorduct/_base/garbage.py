"""Frees shared memory that only garbage holds.

An array in a reference cycle, such as a kept exception's traceback, lasts until Python's collector runs. The
collector counts objects and not bytes, so a few large tensors can fill a budget long before then.
"""

import contextlib
import gc
import os
import threading
import time

from .. import _core

# After a collection, the sweeper rests for so many times as long as the collection took.
_REST_AFTER_GAIN, _REST_IN_VAIN = 3, 20

_sweepers: dict[int, threading.Thread] = {}  # by pid, since a forked child needs its own


def start_sweeper() -> None:
    """Starts the process's one sweeper, unless it has one."""
    sweeper = threading.Thread(target=_sweep, name="tensorduct sweeper", daemon=True)
    if _sweepers.setdefault(os.getpid(), sweeper) is sweeper:
        with contextlib.suppress(RuntimeError):  # the interpreter is exiting, or the process can have no more threads
            sweeper.start()


def _sweep() -> None:
    while True:
        _core.await_shortage()
        before, start = _core.held_bytes(), time.monotonic()
        gc.collect()
        took = time.monotonic() - start
        time.sleep(took * (_REST_AFTER_GAIN if _core.held_bytes() < before else _REST_IN_VAIN))
