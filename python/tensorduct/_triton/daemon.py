"""What a model may ask of the daemon that started it. internal/supervisor/services.go answers."""

import functools
import json
import os
import socket
import threading
from typing import Any, BinaryIO

from .tensors import TritonModelException

DESCRIPTOR = 4
_lock = threading.Lock()
_pid = os.getpid()


@functools.cache
def _channel() -> BinaryIO:
    connection = socket.socket(fileno=DESCRIPTOR)
    connection.setblocking(True)
    return connection.makefile("rwb")  # type: ignore[return-value]


def ask(service: str, **request: Any) -> Any:
    """Any thread may call it."""
    if os.getpid() != _pid:
        raise TritonModelException("a forked child cannot ask this of the daemon")
    line = json.dumps({"service": service, "request": request}).encode() + b"\n"
    with _lock:
        channel = _channel()
        channel.write(line)
        channel.flush()
        answer = json.loads(channel.readline() or '{"error": "the daemon has gone"}')
    if "error" in answer:
        raise TritonModelException(answer["error"])
    return answer.get("value")
