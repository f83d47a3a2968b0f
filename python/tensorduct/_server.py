"""The life of one instance of a model, and its replies."""

import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from typing import Any

from ._call import Call
from ._counters import COPIED
from ._encode import join, protect
from ._endpoint import Endpoint
from ._errors import Code, Error, invalid
from ._link import DRAIN, FINAL, REPLY, Feature
from ._registration import Registration
from ._sigterm import on_sigterm
from ._spec import Schema

_FEATURES = Feature.URGE | Feature.COPIES_KEPT_INPUTS | Feature.ERROR_RESPONSES


class Server(ABC):
    """Registers an instance, and drains it when it is to stop."""

    def __init__(
        self, schema: Schema, queue: deque[Call], path: str, budget: int | None, stop: threading.Event | None
    ) -> None:
        self._schema = schema
        self._queue = queue
        self._stop = stop
        self._stopping = False
        self._endpoint = Endpoint("stub", budget, self._chore, _FEATURES)
        self._registration = Registration(path, schema, self._endpoint, queue)

    @abstractmethod
    def _serve(self, ready: Callable[[], object], done: Callable[[], object], until: float | None) -> None:
        """Runs calls until `done()`. With none to run, it waits for `ready()` or the time `until`."""

    def _chore(self) -> None:
        if self._stop is not None and self._stop.is_set() and not self._stopping:
            self._begin_stopping()

    def _begin_stopping(self) -> None:
        self._stopping = True
        if not self._endpoint.closed:
            self._endpoint.interrupt()

    def run(self, drain_seconds: float) -> None:
        registration, queue = self._registration, self._queue
        try:
            with on_sigterm(self._begin_stopping):
                registration.start()
                self._serve(
                    lambda: queue or self._stopping or registration.refusal,
                    lambda: self._stopping or registration.refusal,
                    None,
                )
                registration.stop()
                with self._endpoint.lock:
                    for peer in registration.peers.values():
                        peer.link.send(DRAIN)
                until = time.monotonic() + drain_seconds
                self._serve(
                    lambda: queue or not registration.peers,
                    lambda: not registration.peers or time.monotonic() >= until,
                    until,
                )
        finally:
            registration.stop()
            self._endpoint.close(Error(Code.UNAVAILABLE, "the stub is stopping"))
        if registration.refusal:
            raise registration.refusal


def stage(call: Call, parts: list[Any]) -> None:
    """Makes the copies that a reply needs, once the sender has dropped its arrays. Call it without the lock."""
    if len(parts) != 1 or type(parts[0]) is not bytes:
        protect(parts, call._alloc, call._regions)


def emit(call: Call, parts: list[Any], extensions: bytes, flags: int) -> None:
    """Sends a reply that was staged. It needs the lock, and credit unless it is final."""
    link, body = call._peer.link, b""
    if call._regions and (fault := call._lost_region()):
        raise invalid(fault)
    if len(parts) == 1 and type(parts[0]) is bytes:
        body = parts[0] + extensions
    elif link.error is None:
        body, copied = join(parts, extensions, link)
        link.counters[COPIED] += copied
    if flags & FINAL:
        call._peer.finish(call, flags, 0, len(parts), body)
    else:
        link.send(REPLY, flags, 0, call._ident, len(parts), body)
        call._credit -= 1
