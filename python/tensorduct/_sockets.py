"""Messages with descriptors on Unix sockets."""

import array
import os
import socket
from collections.abc import Sequence

from ._errors import Code, Error

_MAX_MESSAGE_BYTES = 1024
_TRUNCATED = int(socket.MSG_CTRUNC)  # arithmetic on the enum is slow
_RECEIVE_FLAGS = int(socket.MSG_CMSG_CLOEXEC | socket.MSG_DONTWAIT)  # a socket with a timeout still waits, in poll
_RIGHTS_BYTES = socket.CMSG_SPACE(8 * 4)


# The socket module's send_fds and recv_fds ignore their flags.
def send_message(connection: socket.socket, message: bytes, fds: Sequence[int] = ()) -> None:
    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", fds))] if fds else []
    connection.sendmsg([message], rights, socket.MSG_NOSIGNAL | socket.MSG_DONTWAIT)


class receive_message:
    """Gives a block one message, which is empty at the end of file, and descriptors that it then closes.

    It is a class since every wake comes through here, and a generator would take longer than the system call.
    """

    __slots__ = ("_fds", "_message")

    def __init__(self, connection: socket.socket) -> None:
        try:
            self._message, control, flags, _ = connection.recvmsg(_MAX_MESSAGE_BYTES, _RIGHTS_BYTES, _RECEIVE_FLAGS)
        except ConnectionResetError:
            # The peer left our messages unread. The kernel says so once, ahead of the peer's own.
            self._message, control, flags, _ = connection.recvmsg(_MAX_MESSAGE_BYTES, _RIGHTS_BYTES, _RECEIVE_FLAGS)
        self._fds: Sequence[int] = ()
        if control:
            self._fds = [fd for _, kind, data in control if kind == socket.SCM_RIGHTS for fd in array.array("i", data)]
        if flags & _TRUNCATED:
            self.__exit__()
            raise Error(
                Code.RESOURCE_EXHAUSTED, "descriptors were lost: there were too many, or this process is at its limit"
            )

    def __enter__(self) -> tuple[bytes, Sequence[int]]:
        return self._message, self._fds

    def __exit__(self, *_: object) -> None:
        for fd in self._fds:
            os.close(fd)
