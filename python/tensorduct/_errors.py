"""The one exception that calls fail with."""

import os

# gRPC's fork handlers can hang a model that forks. A child never uses our channels.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

import grpc as grpc

Code = grpc.StatusCode
_BY_NUMBER = {code.value[0]: code for code in Code}


class Error(Exception):
    """A failure with a `grpc.StatusCode`. A model may raise one to choose its call's code."""

    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


def code_of(number: int) -> grpc.StatusCode:
    return _BY_NUMBER.get(number, Code.UNKNOWN)


def number_of(error: Error) -> int:
    """Returns the code on the wire, where a failure is never OK."""
    number: int = error.code.value[0] or Code.INTERNAL.value[0]
    return number


def invalid(message: str) -> Error:
    return Error(Code.INVALID_ARGUMENT, message)


def violation(message: str) -> Error:
    """Returns the error that ends a link whose peer broke the protocol."""
    return Error(Code.INTERNAL, f"protocol violation: {message}")


class WouldBlock(Exception):
    """Raised in place of a wait that an event loop cannot afford. It carries the reason."""

    def __init__(self, reason: Error) -> None:
        self.reason = reason


def wrong_output(error: Error) -> Error:
    """A fault in an output is the model's, not the caller's."""
    return Error(Code.INTERNAL, f"wrong output: {error}") if error.code == Code.INVALID_ARGUMENT else error
