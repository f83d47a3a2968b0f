"""A SIGTERM handler that forked children, such as a pool's workers, do not inherit."""

import contextlib
import functools
import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

_handlers: list[tuple[Any, Any]] = []  # ours, and the one before it
_forking = threading.local()


@contextlib.contextmanager
def on_sigterm(action: Callable[[], None]) -> Iterator[None]:
    """It does nothing off the main thread."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def ours(*_: object) -> None:
        action()

    _handle_forks()
    previous = signal.signal(signal.SIGTERM, ours) or signal.SIG_DFL
    _handlers.append((ours, previous))
    try:
        yield
    finally:
        _handlers.pop()
        signal.signal(signal.SIGTERM, previous)


def _hold() -> None:
    """Python forgets a signal that a handler takes before the child has started, and its pool then waits for ever."""
    _forking.held = bool(_handlers) and signal.SIGTERM not in signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


def _let_through() -> None:
    if _forking.held:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


def _restore() -> None:
    if _handlers and signal.getsignal(signal.SIGTERM) is _handlers[-1][0]:
        signal.signal(signal.SIGTERM, _handlers[-1][1])
    _let_through()


@functools.cache
def _handle_forks() -> None:
    os.register_at_fork(before=_hold, after_in_parent=_let_through, after_in_child=_restore)
