"""The life of one instance of a model."""

import contextlib
import resource
import threading
import time
from collections.abc import Iterator
from typing import Any

from .. import _core
from .._base import settings
from .._base.errors import log
from .._values.spec import Schema
from .sigterm import on_sigterm

# Enough for every link and its segments. A hard limit can be a billion, which some programs loop over.
_WANTED_DESCRIPTORS = 1 << 16


def _raise_descriptor_limit() -> None:
    """The usual soft limit, 1,024, is too low for as many links. Go programs raise theirs too."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _WANTED_DESCRIPTORS)), hard))


def _log_notice(line: str) -> None:
    log.warning("%s", line)


@contextlib.contextmanager
def running(
    schema: Schema, socket: settings.Path, budget: int | str | None, drain_seconds: float, **options: Any
) -> Iterator[_core.Server]:
    """Offers an instance to the daemon, and drains it on SIGTERM. `options` are those of `_core.open_server`."""
    opened: list[_core.Server] = []
    terminated: list[bool] = []

    def stop() -> None:
        terminated.append(True)
        for server in opened:
            server.stop()

    arguments = settings.socket_path(socket), settings.budget_bytes(budget), settings.wait_ns(drain_seconds)
    _raise_descriptor_limit()
    with on_sigterm(stop):  # first, since callers may come as soon as the instance is offered
        server = _core.open_server(schema.fields(), *arguments, _log_notice, **options)
        try:
            opened.append(server)
            if terminated:
                server.stop()
            yield server
        finally:
            server.close()


@contextlib.contextmanager
def stopping_at(event: threading.Event | None, server: _core.Server) -> Iterator[None]:
    """Stops a server once an event is set."""
    if event is None:
        yield
        return
    served = [server]

    def watch() -> None:
        # Nothing but the event ends a wait for it, so the thread looks up now and then to see if it is still needed.
        while served and not _await_event(event):
            pass
        for running_server in served[:]:
            running_server.stop()

    threading.Thread(target=watch, name="tensorduct stop", daemon=True).start()
    try:
        yield
    finally:
        served.clear()


def _await_event(event: threading.Event) -> bool:
    if isinstance(event, threading.Event):
        return event.wait(60)
    # One of multiprocessing's would hang its `set` if this process died while waiting for it.
    time.sleep(0.25)
    return event.is_set()
