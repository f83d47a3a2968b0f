"""The one exception that calls fail with, and the package's log."""

import enum
import functools
import logging
from typing import TYPE_CHECKING, Any

from .imports import late

if TYPE_CHECKING:
    import grpc

log = logging.getLogger("tensorduct")


class Code(enum.IntEnum):
    """The status codes as the C library has them. The package uses these, so that it need not import gRPC."""

    OK = 0
    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


class _LikeGrpc(enum.Enum):
    """A member equals gRPC's of the same name, since a process that is short of descriptors may meet both."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, enum.Enum) and (self.name, self.value) == (other.name, other.value)

    def __hash__(self) -> int:
        return hash(self.name)


@functools.cache
def _own_status_codes() -> Any:
    values = {code.name: (code.value, code.name.lower().replace("_", " ")) for code in Code}
    return _LikeGrpc("StatusCode", values, module="tensorduct")  # type: ignore[call-arg]


@functools.cache
def _installed_status_codes() -> Any:
    try:
        return late("grpc").StatusCode
    except (ModuleNotFoundError, AttributeError):
        return _own_status_codes()


def status_codes() -> Any:
    """Returns `grpc.StatusCode`, or without gRPC an enum with the same names and values."""
    try:
        return _installed_status_codes()
    except (ImportError, OSError):  # which may be the very shortage that an error reports, and may pass
        return _own_status_codes()


def _code_of(code: object) -> Code:
    if isinstance(code, int) and 0 <= code < len(Code):
        return Code(code)
    return Code.__members__.get(getattr(code, "name", ""), Code.UNKNOWN)


class Error(Exception):
    """A failure with a `StatusCode`. A model may raise one to choose its call's code."""

    def __init__(self, code: "grpc.StatusCode | int", message: str) -> None:
        super().__init__(code, message)
        self._code = _code_of(code)
        self.message = message

    @property
    def code(self) -> "grpc.StatusCode":
        code: grpc.StatusCode = status_codes()[self._code.name]
        return code

    @code.setter
    def code(self, code: "grpc.StatusCode") -> None:
        self._code = _code_of(code)

    @property
    def args(self) -> tuple[Any, ...]:
        args = super().args
        return (self.code, *args[1:]) if args and isinstance(args[0], int) else args

    @args.setter
    def args(self, args: tuple[Any, ...]) -> None:
        vars(BaseException)["args"].__set__(self, args)

    def __str__(self) -> str:
        return self.message

    def __repr__(self) -> str:
        return f"{type(self).__name__}(StatusCode.{self._code.name}, {self.message!r})"

    def _bare(self) -> "Error":
        """Returns a copy with no traceback, which would keep its frames' tensors alive."""
        return Error(self._code if type(self) is Error else self.code, self.message)  # a subclass may set its own

    def _as_wrong_output(self) -> "Error":
        """A fault in an output is the model's, not the caller's. The extension module calls this."""
        return Error(Code.INTERNAL, f"wrong output: {self}") if self._code == Code.INVALID_ARGUMENT else self._bare()

    def _for_caller(self) -> tuple[int, bytes]:
        """Returns the arguments of `Job.fail`."""
        return self._code, str(self.message).encode(errors="backslashreplace").replace(b"\0", b"\\x00")


def invalid(message: str) -> Error:
    return Error(Code.INVALID_ARGUMENT, message)
