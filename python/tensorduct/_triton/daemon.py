"""What a model may ask of the daemon that started it. internal/supervisor/services.go answers."""

import functools
import itertools
import json
import os
import socket
import threading
from typing import Any

from .._errors import Error, code_of, invalid
from .tensors import TritonModelException

DESCRIPTOR = 4
_pid = os.getpid()


class _Channel:
    """Whichever thread is waiting reads the answers for all, so a slow load holds up no other request."""

    def __init__(self) -> None:
        self._socket = socket.socket(fileno=DESCRIPTOR)
        self._socket.setblocking(True)
        self._lines = self._socket.makefile("rb")
        self._ids = itertools.count()
        self._sending = threading.Lock()
        self._changed = threading.Condition()
        self._answers: dict[int, dict[str, Any]] = {}
        self._reading = False

    def exchange(self, service: str, request: dict[str, Any]) -> dict[str, Any]:
        with self._sending:
            ident = next(self._ids)
            self._socket.sendall(json.dumps({"id": ident, "service": service, "request": request}).encode())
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


@functools.cache
def connect() -> _Channel:
    """The main thread calls it first."""
    return _Channel()


def query(service: str, **request: Any) -> Any:
    """Raises an `Error`. Any thread may call it."""
    if os.getpid() != _pid:
        raise invalid("a forked child cannot ask this of the daemon")
    answer = connect().exchange(service, request)
    if "error" in answer:
        raise Error(code_of(answer["code"]), answer["error"])
    return answer["value"]


def ask(service: str, **request: Any) -> Any:
    """`query` with the exception that models expect."""
    try:
        return query(service, **request)
    except Error as error:
        raise TritonModelException(error.message) from None
