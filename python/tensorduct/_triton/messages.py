"""Triton's responses and errors."""

import enum
import json
from collections.abc import Iterable, Mapping

import numpy as np

from .._base.errors import Code, Error
from .._base.settings import Param
from .arguments import text
from .tensors import Tensor, TritonModelException


class _ErrorCode(enum.IntEnum):
    UNKNOWN, INTERNAL, NOT_FOUND, INVALID_ARG, UNAVAILABLE, UNSUPPORTED, ALREADY_EXISTS, CANCELLED = range(8)

    __str__ = int.__repr__


class TritonError:
    UNKNOWN, INTERNAL, NOT_FOUND, INVALID_ARG, UNAVAILABLE, UNSUPPORTED, ALREADY_EXISTS, CANCELLED = _ErrorCode
    _STATUS = (
        Code.UNKNOWN, Code.INTERNAL, Code.NOT_FOUND, Code.INVALID_ARGUMENT,
        Code.UNAVAILABLE, Code.UNIMPLEMENTED, Code.ALREADY_EXISTS, Code.CANCELLED,
    )  # fmt: skip

    def __init__(self, message: object, code: int = INTERNAL) -> None:
        if code not in range(len(self._STATUS)):
            raise TypeError(f"{code!r} is not one of TritonError's codes")
        self._message = text(message, "message") if isinstance(message, bytes | bytearray) else str(message)
        self._code = _ErrorCode(code)

    def message(self) -> str:
        return self._message

    def code(self) -> int:
        return self._code

    def _error(self) -> Error:
        return Error(self._STATUS[self._code], self._message)


class InferenceResponse:
    __slots__ = ("_error", "_params", "_tensors")

    def __init__(
        self,
        output_tensors: Iterable[Tensor] = (),
        error: TritonError | str | None = None,
        parameters: Mapping[str, Param] | None = None,
    ) -> None:
        self._tensors = [*output_tensors]
        for tensor in self._tensors:
            if not isinstance(tensor, Tensor):
                raise TritonModelException(f"an output tensor is a {type(tensor).__name__}, not a Tensor")
        self._error = error if error is None or isinstance(error, TritonError) else TritonError(error)
        self._params = None if parameters is None else checked(parameters)

    def output_tensors(self) -> list[Tensor]:
        return list(self._tensors)

    def has_error(self) -> bool:
        return self._error is not None

    def error(self) -> TritonError | None:
        return self._error

    def parameters(self) -> str:
        return json.dumps(self._params or {})


def checked(parameters: Mapping[str, Param]) -> dict[str, Param]:
    plain = {key: value.item() if isinstance(value, np.generic) else value for key, value in parameters.items()}
    for key, value in plain.items():
        if not isinstance(key, str) or not isinstance(value, bool | int | float | str):
            raise TritonModelException(
                f"parameter {key!r} needs a str for its key, and a bool, int, float or str for its value"
            )
    return plain
