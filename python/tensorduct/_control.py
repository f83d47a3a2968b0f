"""The client of the daemon's control channel and descriptor broker (docs/control.md)."""

import contextlib
import errno
import functools
import os
import socket
import stat
import threading
import time
import urllib.parse
from collections.abc import Callable, Iterator, Sequence
from importlib import resources
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

from . import _fork
from ._errors import Code, Error, grpc, invalid
from ._sockets import receive_message, send_message

_SERVICE = "tensorduct.v1.Control"
_MAX_PATH_BYTES = 104
_CLOSED = (
    "cannot reach the daemon at {0!r}: either its directory is closed, or the daemon does not admit user {1}; "
    "start it with --allow-uid {1}, or with --socket-group and a group of that user"
)

# Generated modules are tied to versions of protobuf, and models pin their own. A descriptor is not.
_DESCRIPTOR = descriptor_pb2.FileDescriptorSet.FromString(
    resources.files(__package__).joinpath("control.binpb").read_bytes()
).file[0]
_MESSAGES: Any = message_factory.GetMessages([_DESCRIPTOR])
_METHODS = {method.name: method for method in _DESCRIPTOR.service[0].method}

supervisor_socket: str | None = None  # in a model of a repository, whatever it does to its environment


def message(name: str, /, **fields: Any) -> Any:
    return _MESSAGES[f"tensorduct.v1.{name}"](**fields)


def _private_dir() -> str:
    runtime = os.environ.get("XDG_RUNTIME_DIR", "")
    return os.path.join(runtime, "tensorduct") if os.path.isabs(runtime) else f"/tmp/tensorduct-{os.geteuid()}"


def resolve_socket(path: "str | os.PathLike[str] | None") -> str:
    given = path or supervisor_socket or os.environ.get("TENSORDUCT_SOCKET")
    path = os.path.abspath(given or os.path.join(_private_dir(), "control.sock"))
    if len(os.fsencode(path)) > _MAX_PATH_BYTES:
        raise invalid(f"socket path {path!r} has {len(os.fsencode(path))} bytes, the limit is {_MAX_PATH_BYTES}")
    return path


def as_error(error: Exception) -> Error:
    """Takes a failure of gRPC or of the system."""
    if isinstance(error, grpc.RpcError):
        error.__traceback__ = None  # it raises itself, a cycle that would keep its callers' descriptors open
        return Error(error.code(), error.details() or "")
    if isinstance(error, Error):
        return Error(error.code, error.message)  # with no traceback to keep alive
    return Error(Code.UNAVAILABLE, str(error))


FAILURES = (Error, OSError, grpc.RpcError)


@functools.cache
def _keep_grpc_running() -> object:
    """gRPC stops with its last channel, and aborts the process if it lacks descriptors to start.

    So this checks for some first, and makes a channel that is never used or closed.
    """
    with contextlib.ExitStack() as spare:
        for _ in range(8):
            spare.callback(os.close, os.open(os.devnull, os.O_RDONLY))
    return grpc.insecure_channel(f"unix://{os.devnull}")


class Session:
    """A connection to one run of the daemon. Its first step is a deposit, which shows that it is up."""

    def __init__(self, path: str, counters_fd: int) -> None:
        self._path = path
        self.counters_ticket = self.deposit(counters_fd)
        _fork.daemon_sockets.add(path)
        _keep_grpc_running()
        options = [
            ("grpc.default_authority", "localhost"),
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.enable_http_proxy", 0),
        ]
        self._channel = grpc.insecure_channel(f"unix://{urllib.parse.quote(path)}", options)

    def close(self) -> None:
        """Cancels the calls in flight. Any thread may call it."""
        self._channel.close()

    def call(self, name: str, request: Any, timeout: float | None = None) -> Any:
        method = _METHODS[name]
        kind = f"{'stream' if method.client_streaming else 'unary'}_{'stream' if method.server_streaming else 'unary'}"
        try:
            return getattr(self._channel, kind)(
                f"/{_SERVICE}/{name}",
                request_serializer=lambda request: request.SerializeToString(),
                response_deserializer=_MESSAGES[method.output_type.lstrip(".")].FromString,
            )(request, timeout=timeout)
        except ValueError as error:  # the channel is closed
            raise Error(Code.UNAVAILABLE, str(error)) from None

    def deposit(self, fd: int) -> bytes:
        with self._ask_broker(b"D", [fd]) as (ticket, _):
            return ticket

    def claim(self, ticket: bytes) -> socket.socket:
        with self._ask_broker(b"C" + ticket, []) as (_, fds):
            if len(fds) != 1:
                raise Error(Code.UNAVAILABLE, f"the daemon answered with {len(fds)} descriptors")
            return socket.socket(fileno=os.dup(fds[0]))

    @contextlib.contextmanager
    def _ask_broker(self, request: bytes, fds: Sequence[int]) -> Iterator[tuple[bytes, Sequence[int]]]:
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as broker:
            broker.settimeout(5)
            try:
                self._check_private()
                broker.connect(self._path + ".fd")
            except (FileNotFoundError, ConnectionRefusedError):
                raise Error(
                    Code.UNAVAILABLE, f'no daemon is running at {self._path!r} (start one with "tensorduct serve")'
                ) from None
            except OSError as error:
                if error.errno == errno.EACCES:
                    raise Error(Code.PERMISSION_DENIED, _CLOSED.format(self._path, os.geteuid())) from None
                raise Error(Code.UNAVAILABLE, f"cannot reach the daemon at {self._path!r}: {error}") from None
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):  # a refusal may be waiting
                send_message(broker, request, fds)
            with receive_message(broker) as (answer, received):
                if answer[:1] == b"\2":
                    raise Error(Code.PERMISSION_DENIED, answer[1:].decode(errors="replace"))
                if answer[:1] != b"\0":
                    answer = answer or b"\1it gave no answer, and may be at its limit of open files"
                    raise Error(
                        Code.UNAVAILABLE,
                        f"passing a descriptor through the daemon: {answer[1:].decode(errors='replace')}",
                    )
                yield answer[1:], received

    def _check_private(self) -> None:
        """Refuses the default directory if someone else has made it, as anyone can under /tmp."""
        directory = os.path.dirname(self._path)
        if directory == _private_dir():
            info = os.lstat(directory)
            if not stat.S_ISDIR(info.st_mode) or info.st_uid != os.geteuid() or info.st_mode & 0o077:
                raise PermissionError(f"{directory!r} must be a directory of user {os.geteuid()} with mode 0700")


def attempts(stop: threading.Event) -> Iterator[None]:
    """Yields whenever an attempt is due. The delay doubles, and is forgotten after one that lasted."""
    delay = 0.0
    while not stop.wait(delay):
        began = time.monotonic()
        yield
        delay = 0.0 if time.monotonic() - began > 0.5 else min(max(2 * delay, 0.005), 0.5)


class Sessions:
    """Yields a session with one daemon after another, until `stop`."""

    def __init__(self, path: str, counters_fd: int) -> None:
        self.current: Session | None = None
        self.failure: Error | None = None  # why there is none
        self.stopped = threading.Event()
        self._path = path
        self._counters_fd = counters_fd

    def each(self, on_refusal: Callable[[Error], None]) -> Iterator[Session]:
        for _ in attempts(self.stopped):
            try:
                session = self.current = Session(self._path, self._counters_fd)
            except FAILURES as error:
                self.failure = as_error(error)
                if self.failure.code == Code.PERMISSION_DENIED:
                    on_refusal(self.failure)
                continue
            self.failure = None
            try:
                if not self.stopped.is_set():
                    yield session
            finally:
                self.current = None
                session.close()

    def stop(self) -> None:
        self.stopped.set()
        if session := self.current:
            session.close()
