"""Triton's requests: those that a model gets, and those that it makes."""

import json
from collections.abc import Awaitable, Iterable, Mapping

from .._base.settings import Param
from .arguments import Integer, Text, integer, items, text
from .bls import Outgoing, ResponseIterator, answering
from .exchange import Exchange
from .messages import InferenceResponse, checked
from .tensors import Tensor, TritonModelException
from .traces import PARAMETER as TRACE_PARAMETER
from .traces import InferenceTrace as InferenceTrace

COMPLETE_FINAL = 1
_RELEASE_ALL, _RELEASE_RESCHEDULE = 1, 2
_RESERVED = {"sequence_id", "sequence_start", "sequence_end", "priority", "timeout", "headers", "binary_data_output"}


class PreferredMemory:
    """Tensors are always in CPU memory."""

    def __init__(self, preferred_memory_type: int, preferred_device_id: Integer = 0) -> None:
        self.preferred_memory_type = preferred_memory_type
        self.preferred_device_id = preferred_device_id


class InferenceRequest:
    __slots__ = ("__weakref__", "_exchange", "_inputs")
    _exchange: Exchange | Outgoing
    _inputs: dict[str, Tensor]

    def __init__(
        self,
        request_id: Text = "",
        correlation_id: Integer | Text = 0,
        inputs: Iterable[Tensor] | None = None,
        requested_output_names: Iterable[Text] | None = None,
        model_name: Text | None = None,
        model_version: Integer = -1,
        flags: Integer = 0,
        timeout: Integer = 0,
        preferred_memory: PreferredMemory | None = None,
        trace: InferenceTrace | None = None,
        parameters: Mapping[str, Param] | str | None = None,
    ) -> None:
        if inputs is None or requested_output_names is None or model_name is None:
            raise TypeError("a request needs inputs, requested_output_names and model_name")
        tensors = items(inputs, "inputs")
        wanted = [text(name, "an output's name") for name in items(requested_output_names, "requested_output_names")]
        if not all(isinstance(tensor, Tensor) for tensor in tensors) or not all(wanted):
            raise TritonModelException("an input is not a Tensor, or an output's name is empty")
        self._inputs = {tensor._name: tensor for tensor in tensors}
        if len(self._inputs) != len(tensors):
            raise TritonModelException(f"two inputs have the same name: {[tensor._name for tensor in tensors]}")
        params = checked(json.loads(parameters or "{}") if isinstance(parameters, str) else parameters or {})
        extras: dict[str, Param] = {
            "sequence_id": _correlation_id(correlation_id),
            **_sequence_flags(flags),
            "timeout": integer(timeout, "timeout"),
            TRACE_PARAMETER: trace._context if isinstance(trace, InferenceTrace) else "",
        }
        params.update({key: value for key, value in extras.items() if value})
        version = integer(model_version, "model_version")
        self._exchange = Outgoing(
            text(model_name, "model_name"),
            str(version) if version >= 0 else "",
            sorted(set(wanted)),
            text(request_id, "request_id"),
            params,
        )

    def _outgoing(self) -> Outgoing:
        if not isinstance(self._exchange, Outgoing):
            raise TritonModelException("only a request that the model has made can be executed")
        return self._exchange

    def exec(self, decoupled: bool = False) -> InferenceResponse | ResponseIterator:
        return self._outgoing().run(self._inputs, bool(decoupled))

    def async_exec(self, decoupled: bool = False) -> Awaitable[InferenceResponse | ResponseIterator]:
        return self._outgoing().start(self._inputs, bool(decoupled))

    def set_flags(self, flags: Integer) -> None:
        if isinstance(self._exchange, Outgoing):
            self._exchange.parameters.update(_sequence_flags(flags))
        else:
            self._exchange.flags_set = _sequence_flags(flags)

    def inputs(self) -> list[Tensor]:
        return list(self._inputs.values())

    def requested_output_names(self) -> set[str]:
        return set(self._exchange.wanted())

    def request_id(self) -> str:
        return self._exchange.request_id()

    def correlation_id(self) -> Param:
        return self._exchange.params().get("sequence_id", 0)

    def flags(self) -> int:
        exchange = self._exchange
        params = exchange.params() if isinstance(exchange, Outgoing) else exchange.flags_set or exchange.params()
        return bool(params.get("sequence_start")) | bool(params.get("sequence_end")) << 1

    def timeout(self) -> Param:
        return self._exchange.params().get("timeout", 0)

    def parameters(self) -> str:
        params = self._exchange.params()
        return json.dumps(
            {key: params[key] for key in params if key not in _RESERVED and not key.startswith("triton_")}
        )

    def trace(self) -> InferenceTrace:
        return InferenceTrace(str(self._exchange.params().get(TRACE_PARAMETER, "")))

    def is_cancelled(self) -> bool:
        return self._exchange.cancelled()

    def get_response_sender(self) -> "InferenceResponseSender":
        if isinstance(self._exchange, Outgoing):
            raise TritonModelException("a request that the model has made has no response sender")
        answering.thread = None
        return InferenceResponseSender(self._exchange)

    def set_release_flags(self, flags: Integer) -> None:
        release = integer(flags, "flags")
        if release not in (_RELEASE_ALL, _RELEASE_RESCHEDULE):
            raise TritonModelException("the flags must be TRITONSERVER_REQUEST_RELEASE_ALL or _RESCHEDULE")
        if not isinstance(self._exchange, Outgoing):
            self._exchange.reschedule(release == _RELEASE_RESCHEDULE)


def _correlation_id(value: Integer | Text) -> int | str:
    return text(value, "correlation_id") if isinstance(value, Text) else integer(value, "correlation_id")


def _sequence_flags(flags: Integer) -> dict[str, bool]:
    bits = integer(flags, "flags")
    return {"sequence_start": bool(bits & 1), "sequence_end": bool(bits & 2)}


class InferenceResponseSender:
    """Any thread may use it, after `execute` has returned too."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange

    def send(self, response: InferenceResponse | None = None, flags: Integer = 0) -> None:
        if flags not in (0, COMPLETE_FINAL) or not (
            isinstance(response, InferenceResponse) or (response is None and flags)
        ):
            raise TritonModelException("send needs an InferenceResponse, TRITONSERVER_RESPONSE_COMPLETE_FINAL, or both")
        self._exchange.send(response, bool(flags))

    def is_cancelled(self) -> bool:
        return self._exchange.cancelled()
