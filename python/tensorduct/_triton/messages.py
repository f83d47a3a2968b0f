"""Triton's requests, responses and errors."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .._errors import Code, Error
from .._extensions import Param
from .tensors import Tensor, TritonModelException

if TYPE_CHECKING:
    from .exchange import Exchange

COMPLETE_FINAL = 1
_RESERVED = {"sequence_id", "sequence_start", "sequence_end", "priority", "timeout", "headers", "binary_data_output"}


class TritonError:
    UNKNOWN, INTERNAL, NOT_FOUND, INVALID_ARG, UNAVAILABLE, UNSUPPORTED, ALREADY_EXISTS, CANCELLED = range(8)
    _STATUS = (
        Code.UNKNOWN, Code.INTERNAL, Code.NOT_FOUND, Code.INVALID_ARGUMENT,
        Code.UNAVAILABLE, Code.UNIMPLEMENTED, Code.ALREADY_EXISTS, Code.CANCELLED,
    )  # fmt: skip

    def __init__(self, message: object, code: int = INTERNAL) -> None:
        if code not in range(len(self._STATUS)):
            raise TypeError(f"{code!r} is not one of TritonError's codes")
        self._message = str(message)
        self._code = code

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
        output_tensors: Sequence[Tensor] = (),
        error: TritonError | str | None = None,
        parameters: Mapping[str, Param] | None = None,
    ) -> None:
        self._tensors = list(output_tensors)
        for tensor in self._tensors:
            if not isinstance(tensor, Tensor):
                raise TritonModelException(f"an output tensor is a {type(tensor).__name__}, not a Tensor")
        self._error = error if error is None or isinstance(error, TritonError) else TritonError(error)
        self._params = None if parameters is None else _checked(parameters)

    def output_tensors(self) -> list[Tensor]:
        return list(self._tensors)

    def has_error(self) -> bool:
        return self._error is not None

    def error(self) -> TritonError | None:
        return self._error

    def parameters(self) -> str:
        return json.dumps(self._params) if self._params else ""


def _checked(parameters: Mapping[str, Param]) -> dict[str, Param]:
    for key, value in parameters.items():
        if not isinstance(key, str) or not isinstance(value, bool | int | float | str):
            raise TritonModelException(
                f"parameter {key!r} needs a str for its key, and a bool, int, float or str for its value"
            )
    return dict(parameters)


class _Trace:
    def get_context(self) -> None:
        """There is no tracing."""


class InferenceRequest:
    __slots__ = ("__weakref__", "_exchange", "_inputs")
    _exchange: "Exchange"
    _inputs: dict[str, Tensor]

    def __init__(self, *_: Any, **__: Any) -> None:
        raise TritonModelException("calls between models (BLS) are not supported; use tensorduct.connect")

    def inputs(self) -> list[Tensor]:
        return list(self._inputs.values())

    def requested_output_names(self) -> set[str]:
        return set(self._exchange.wanted)

    def request_id(self) -> str:
        return self._exchange.request_id()

    def correlation_id(self) -> Param:
        return self._exchange.params().get("sequence_id", 0)

    def flags(self) -> int:
        params = self._exchange.params()
        return bool(params.get("sequence_start")) | bool(params.get("sequence_end")) << 1

    def timeout(self) -> Param:
        return self._exchange.params().get("timeout", 0)

    def parameters(self) -> str:
        params = self._exchange.params()
        return json.dumps(
            {key: params[key] for key in params if key not in _RESERVED and not key.startswith("triton_")}
        )

    def trace(self) -> _Trace:
        return _Trace()

    def is_cancelled(self) -> bool:
        return self._exchange.cancelled()

    def get_response_sender(self) -> "ResponseSender":
        return ResponseSender(self._exchange)

    def set_release_flags(self, flags: int) -> None:
        if flags != 1:
            raise TritonModelException("rescheduling needs sequence batching, which is not supported")


class ResponseSender:
    """Any thread may use it, after `execute` has returned too."""

    def __init__(self, exchange: "Exchange") -> None:
        self._exchange = exchange

    def send(self, response: InferenceResponse | None = None, flags: int = 0) -> None:
        if flags not in (0, COMPLETE_FINAL) or not (
            isinstance(response, InferenceResponse) or (response is None and flags)
        ):
            raise TritonModelException("send needs an InferenceResponse, TRITONSERVER_RESPONSE_COMPLETE_FINAL, or both")
        self._exchange.send(response, bool(flags))

    def is_cancelled(self) -> bool:
        return self._exchange.cancelled()
