"""Triton's requests: those that a model gets, and those that it makes."""

import json
import operator
from collections.abc import Mapping, Sequence

from .._extensions import Param
from .bls import Outgoing, ResponseIterator
from .exchange import Exchange
from .messages import InferenceResponse, checked
from .tensors import Tensor, TritonModelException

COMPLETE_FINAL = 1
_RESERVED = {"sequence_id", "sequence_start", "sequence_end", "priority", "timeout", "headers", "binary_data_output"}


class PreferredMemory:
    """Tensors are always in CPU memory."""

    def __init__(self, preferred_memory_type: int, preferred_device_id: int = 0) -> None:
        self.preferred_memory_type = preferred_memory_type
        self.preferred_device_id = preferred_device_id


class _Trace:
    def get_context(self) -> None:
        """There is no tracing."""


class InferenceRequest:
    __slots__ = ("__weakref__", "_exchange", "_inputs")
    _exchange: Exchange | Outgoing
    _inputs: dict[str, Tensor]

    def __init__(
        self,
        request_id: str = "",
        correlation_id: int | str = 0,
        inputs: Sequence[Tensor] | None = None,
        requested_output_names: Sequence[str] | None = None,
        model_name: str | None = None,
        model_version: int = -1,
        flags: int = 0,
        timeout: int = 0,
        preferred_memory: PreferredMemory | None = None,
        trace: _Trace | None = None,
        parameters: Mapping[str, Param] | str | None = None,
    ) -> None:
        if inputs is None or requested_output_names is None or isinstance(requested_output_names, str):
            raise TypeError("a request needs inputs and requested_output_names, as lists")
        if not (isinstance(model_name, str) and isinstance(request_id, str) and isinstance(correlation_id, int | str)):
            raise TypeError("model_name and request_id must be str, and correlation_id an int or a str")
        if not all(isinstance(tensor, Tensor) for tensor in inputs) or not all(requested_output_names):
            raise TritonModelException("an input is not a Tensor, or an output's name is empty")
        self._inputs = {tensor._name: tensor for tensor in inputs}
        if len(self._inputs) != len(inputs):
            raise TritonModelException(f"two inputs have the same name: {[tensor._name for tensor in inputs]}")
        params = checked(json.loads(parameters or "{}") if isinstance(parameters, str) else parameters or {})
        extras: dict[str, Param] = {
            "sequence_id": correlation_id,
            "sequence_start": bool(flags & 1),
            "sequence_end": bool(flags & 2),
            "timeout": operator.index(timeout),
        }
        params.update({key: value for key, value in extras.items() if value})
        version = str(model_version) if operator.index(model_version) >= 0 else ""
        self._exchange = Outgoing(model_name, version, frozenset(requested_output_names), request_id, params)

    def _outgoing(self) -> Outgoing:
        if not isinstance(self._exchange, Outgoing):
            raise TritonModelException("only a request that the model has made can be executed")
        return self._exchange

    def exec(self, decoupled: bool = False) -> InferenceResponse | ResponseIterator:
        return self._outgoing().run(self._inputs, decoupled)

    async def async_exec(self, decoupled: bool = False) -> InferenceResponse | ResponseIterator:
        return await self._outgoing().run_async(self._inputs, decoupled)

    def set_flags(self, flags: int) -> None:
        if isinstance(self._exchange, Outgoing):
            self._exchange.parameters.update(sequence_start=bool(flags & 1), sequence_end=bool(flags & 2))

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
        if isinstance(self._exchange, Outgoing):
            raise TritonModelException("a request that the model has made has no response sender")
        return ResponseSender(self._exchange)

    def set_release_flags(self, flags: int) -> None:
        if flags != 1:
            raise TritonModelException("rescheduling needs sequence batching, which is not supported")


class ResponseSender:
    """Any thread may use it, after `execute` has returned too."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange

    def send(self, response: InferenceResponse | None = None, flags: int = 0) -> None:
        if flags not in (0, COMPLETE_FINAL) or not (
            isinstance(response, InferenceResponse) or (response is None and flags)
        ):
            raise TritonModelException("send needs an InferenceResponse, TRITONSERVER_RESPONSE_COMPLETE_FINAL, or both")
        self._exchange.send(response, bool(flags))

    def is_cancelled(self) -> bool:
        return self._exchange.cancelled()
