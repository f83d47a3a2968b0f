"""A model's calls to other models, which go straight to their stubs."""

import asyncio
import base64
import threading
from collections.abc import Mapping
from dataclasses import dataclass

from .._backend import Model
from .._caller import Caller, Request
from .._conn import Pending, Response
from .._control import resolve_socket
from .._errors import Code, Error, invalid
from .._extensions import Param
from . import daemon
from .messages import InferenceResponse, TritonError
from .tensors import Tensor, TritonModelException

_WAIT_SECONDS = 10.0  # for a model whose stub is restarting
_REPLAY_BYTES = 1 << 20  # which count against the budget of the model that made them

_callers: dict[tuple[str, str], Caller] = {}
_opening: dict[tuple[str, str], threading.Lock] = {}
# The models and versions that this process alone serves, and whether they are decoupled.
own_names: dict[tuple[str, str], bool] = {}


@dataclass
class Outgoing:
    """All of a request that a model has made, but its inputs."""

    model: str
    version: str  # empty for the newest
    wanted: frozenset[str]
    ident: str
    parameters: dict[str, Param]

    def params(self) -> Mapping[str, Param]:
        return self.parameters

    def request_id(self) -> str:
        return self.ident

    def cancelled(self) -> bool:
        return False

    def _request(self, inputs: Mapping[str, Tensor], single: bool) -> Request:
        arrays = {name: tensor._array for name, tensor in inputs.items()}
        timeout = int(self.parameters.get("timeout", 0)) / 1e6 or None
        return Request(arrays, sorted(self.wanted), self.parameters, self.ident, timeout, False, single)

    def _linked(self) -> Caller | None:
        caller = _callers.get((self.model, self.version))
        return caller if caller is not None and caller.linked() else None

    def _open(self, single: bool) -> Caller:
        key = self.model, self.version
        if key in own_names and (not own_names[key] or threading.current_thread() is threading.main_thread()):
            raise invalid(f"model {self.model!r} has one instance, which would wait for itself for ever")
        if (caller := self._linked()) is None:
            address = daemon.query("address", name=self.model, version=self.version)  # fails at once, if it is to
            with _opening.setdefault(key, threading.Lock()):
                caller = _callers.get(key) or Caller(address, resolve_socket(None), None, _WAIT_SECONDS)
                _callers[key] = caller
        if single and caller.schema.decoupled:
            raise invalid(f"model {self.model!r} is decoupled: call it with decoupled=True")
        return caller

    def run(self, inputs: Mapping[str, Tensor], decoupled: bool) -> "InferenceResponse | ResponseIterator":
        try:
            caller, request = self._open(not decoupled), self._request(inputs, not decoupled)
            pending = caller.submit(request)
            if decoupled:
                return ResponseIterator((caller, pending, request))
            return _respond(Model(caller)._only(caller.next(pending, request)))
        except Error as error:
            return ResponseIterator(None, _fail(error)) if decoupled else _fail(error)

    async def run_async(self, inputs: Mapping[str, Tensor], decoupled: bool) -> "InferenceResponse | ResponseIterator":
        try:
            caller = self._open(not decoupled) if self._linked() else await asyncio.to_thread(self._open, not decoupled)
            model, request = Model(caller), self._request(inputs, not decoupled)
            pending = await model._asubmit(request)
            if decoupled:
                return ResponseIterator((caller, pending, request))
            return _respond(model._only(await model._anext(pending, request)))
        except Error as error:
            return ResponseIterator(None, _fail(error)) if decoupled else _fail(error)


def _respond(response: Response) -> InferenceResponse:
    # Models write to what they are given.
    tensors = [Tensor._wrap(name, array if array.flags.writeable else array.copy()) for name, array in response.items()]
    return InferenceResponse(tensors, parameters=response.params)


def _fail(error: Error) -> InferenceResponse:
    code = Code.UNAVAILABLE if error.code in (Code.DEADLINE_EXCEEDED, Code.RESOURCE_EXHAUSTED) else error.code
    number = TritonError._STATUS.index(code) if code in TritonError._STATUS else TritonError.INTERNAL
    return InferenceResponse(error=TritonError(error.message, number))


class ResponseIterator:
    """A call's responses. A failure is the last. Dropping it cancels the call."""

    def __init__(self, call: tuple[Caller, Pending, Request] | None, failure: InferenceResponse | None = None) -> None:
        self._call = call
        self._seen: list[InferenceResponse] | None = [failure] if failure else []  # None once they are too many to keep
        self._seen_bytes = 0
        self._replay = iter(self._seen or ())

    def __iter__(self) -> "ResponseIterator":
        """Starts again, once the call has ended."""
        if self._call is None:
            if self._seen is None:
                raise TritonModelException(f"responses of over {_REPLAY_BYTES} bytes in all can be read only once")
            self._replay = iter(self._seen)
        return self

    def __next__(self) -> InferenceResponse:
        if self._call is None:
            return next(self._replay)
        caller, pending, request = self._call
        try:
            arrays = caller.next(pending, request)
        except Error as error:
            self._call, response = None, _fail(error)
        else:
            if arrays is None:
                self._call = None
                raise StopIteration
            response = _respond(arrays)
            self._seen_bytes += sum(array.nbytes for array in arrays.values()) + 4096
        if self._seen is not None and self._seen_bytes <= _REPLAY_BYTES:
            self._seen.append(response)
        else:
            self._seen = None
        return response

    def cancel(self) -> None:
        """Any thread may call it."""
        if call := self._call:
            call[0].cancel(call[1], Error(Code.CANCELLED, "the call was cancelled"))

    __del__ = cancel


def is_model_ready(model_name: str, model_version: str = "") -> bool:
    return bool(daemon.ask("ready", name=model_name, version=str(model_version)))


def load_model(model_name: str, config: str = "", files: Mapping[str, bytes] | None = None) -> None:
    encoded = {path.removeprefix("file:"): base64.b64encode(data).decode() for path, data in (files or {}).items()}
    daemon.ask("load", name=model_name, config=config, files=encoded)


def unload_model(model_name: str, unload_dependents: bool = False) -> None:
    daemon.ask("unload", name=model_name, dependents=bool(unload_dependents))
