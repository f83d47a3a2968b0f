"""What a model may ask of the daemon that started it. internal/supervisor/services.go answers."""

import itertools
import json
import os
import socket
import threading
from typing import Any

from .._base.errors import Error, invalid
from .tensors import TritonModelException

_DESCRIPTOR = 4


class _Channel:
    """Whichever thread is waiting reads the answers for all, so a slow load holds up no other request."""

    def __init__(self) -> None:
        self._socket = socket.socket(fileno=_DESCRIPTOR)
        self._socket.setblocking(True)
        self._lines = self._socket.makefile("rb")
        self._ids = itertools.count()
        self._sending = threading.Lock()
        self._changed = threading.Condition()
        self._answers: dict[int, dict[str, Any]] = {}
        self._reading = False

    def send(self, service: str, request: dict[str, Any]) -> int:
        with self._sending:
            ident = next(self._ids)
            self._socket.sendall(json.dumps({"id": ident, "service": service, "request": request}).encode())
        return ident

    def exchange(self, service: str, request: dict[str, Any]) -> dict[str, Any]:
        ident = self.send(service, request)
        with self._changed:
            while ident not in self._answers:
                if self._reading:
                    self._changed.wait()
                else:
                    self._read()
            return self._answers.pop(ident)

    def _read(self) -> None:
        self._reading = True
        self._changed.release()
        try:
            answer = json.loads(self._lines.readline())  # the process ends with the daemon
        finally:
            self._changed.acquire()
            self._reading = False
            self._changed.notify_all()
        self._answers[answer["id"]] = answer


_channels: dict[int, _Channel] = {}  # by pid, so that no child has one


def connect() -> None:
    _channels[os.getpid()] = _Channel()


def _channel() -> _Channel:
    channel = _channels.get(os.getpid())
    if channel is None:
        raise invalid("a forked child cannot ask this of the daemon")
    return channel


def notify(service: str, **request: Any) -> None:
    """`query` for a service that gives no answer."""
    _channel().send(service, request)


def query(service: str, **request: Any) -> Any:
    """Raises an `Error`. Any thread may call it."""
    answer = _channel().exchange(service, request)
    if "error" in answer:
        raise Error(answer["code"], answer["error"])
    return answer["value"]


def ask(service: str, **request: Any) -> Any:
    """`query` with the exception that models expect."""
    try:
        return query(service, **request)
    except Error as error:
        raise TritonModelException(error.message) from None
