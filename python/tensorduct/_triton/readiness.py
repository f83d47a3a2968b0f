"""Answers the daemon's calls of a model's `is_ready`. internal/supervisor/probe.go makes and times them."""

import socket
import threading

from .executor import Executor


def answer_probes(daemon: socket.socket, executor: Executor) -> None:
    """Answers on a thread of its own, so that `is_ready` and `execute` do not wait for each other."""

    def answer() -> None:
        while daemon.recv(1):
            daemon.sendall(b"true\n" if executor.is_ready() else b"false\n")

    threading.Thread(target=answer, name="model readiness", daemon=True).start()
