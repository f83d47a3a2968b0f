"""Keeps a forked child, such as a worker of `multiprocessing`, from harming its parent's links."""

import contextlib
import os
import socket
import weakref
from typing import Protocol

from ._errors import Code, Error
from ._shm import writable_segments


class Inheritable(Protocol):
    def disown(self) -> None:
        """Closes, in a child, what it has inherited, with no word to any peer."""


forks = [0]  # memory that was in use at a fork is the child's too, and is never reused
endpoints: "weakref.WeakSet[Inheritable]" = weakref.WeakSet()
daemon_sockets: set[str] = set()
_inherited_grpc = False


def check_usable() -> None:
    if _inherited_grpc:
        raise Error(
            Code.FAILED_PRECONDITION,
            "this process was forked from one that uses tensorduct, and gRPC does not survive that; "
            'start it with the "spawn" or "forkserver" method',
        )


def _count() -> None:
    forks[0] += 1


def _in_child() -> None:
    global _inherited_grpc
    _inherited_grpc = bool(daemon_sockets)
    for endpoint in list(endpoints):
        endpoint.disown()
    # The child's writes to its arrays become its own, as with any other memory.
    for segment in list(writable_segments):
        segment.make_private()
    if daemon_sockets:
        _drop_daemon_connections()


def _drop_daemon_connections() -> None:
    """An inherited connection would hide the parent's death from the daemon. gRPC does not say which they are."""
    with open(os.devnull) as null:
        for fd in map(int, os.listdir("/proc/self/fd")):
            with contextlib.suppress(OSError):
                connection = socket.socket(fileno=fd)
                try:
                    if connection.family == socket.AF_UNIX and connection.getpeername() in daemon_sockets:
                        os.dup2(null.fileno(), fd, inheritable=False)
                finally:
                    connection.detach()


os.register_at_fork(before=_count, after_in_parent=_count, after_in_child=_in_child)
