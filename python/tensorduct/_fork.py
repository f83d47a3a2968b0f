"""Keeps a forked child, such as a worker of `multiprocessing`, from harming its parent's links."""

import ctypes
import os
import socket
import sys
import weakref
from typing import Protocol

from ._errors import Code, Error
from ._linux import libc
from ._shm import writable_segments

_ADDRESS_BYTES = 128  # struct sockaddr_storage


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
            if _peer_path(fd) in daemon_sockets:
                os.dup2(null.fileno(), fd, inheritable=False)


def _peer_path(fd: int) -> str | None:
    """Makes no socket object: given a default timeout, that would turn the parent's socket non-blocking."""
    address = ctypes.create_string_buffer(_ADDRESS_BYTES)
    if libc.getpeername(fd, address, ctypes.byref(ctypes.c_uint32(_ADDRESS_BYTES))) != 0:
        return None
    if int.from_bytes(address.raw[:2], sys.byteorder) != socket.AF_UNIX:
        return None
    return os.fsdecode(address.raw[2:].partition(b"\0")[0])


os.register_at_fork(before=_count, after_in_parent=_count, after_in_child=_in_child)
