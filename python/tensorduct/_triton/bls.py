"""A model's calls to other models, which go straight to their stubs."""

import base64
import threading
from collections.abc import Awaitable, Iterator, Mapping
from dataclasses import dataclass

from .. import _core
from .._base import settings
from .._base.errors import Code, Error, invalid
from .._base.imports import late
from .._base.settings import Param
from .._calling.loops import arrival
from .._calling.response import Response
from .._values.datatypes import Array
from . import daemon, traces
from .arguments import Text, text
from .messages import InferenceResponse, TritonError
from .tensors import Tensor, TritonModelException

_WAIT_SECONDS = 10.0  # for a model whose stub is restarting
_REPLAY_BYTES = 1 << 20  # which count against the budget of the model that made them
_FIRST_RESPONSE_SECONDS = 2.0  # that awaiting a stream waits for, since the model may mean to cancel a silent one

_handles: dict[tuple[str, str], _core.Handle] = {}  # by model and version
# The models and versions that this process alone serves, and whether they are decoupled.
own_names: dict[tuple[str, str], bool] = {}


@dataclass
class _Answering:
    """While this thread waits, no request can be answered, so no caller can rewrite an input that it has lent."""

    thread: threading.Thread | None = None  # None if any thread can answer, through a response sender


answering = _Answering()


class _Call:
    """A call that has started, or the reason why it could not."""

    def __init__(self, model: str, outcome: _core.Pending | Error, hop: traces.Hop | None = None) -> None:
        self._model = model
        self._outcome = outcome
        self._hop = hop  # None unless the call is traced, and has yet to end

    def end_trace(self, failure: str = "") -> None:
        hop, self._hop = self._hop, None
        if hop is not None:
            hop.end(failure)

    def next(self) -> Response | None:
        if isinstance(self._outcome, Error):
            raise self._outcome._bare()
        response: Response | None = self._outcome.next()
        return response

    async def arrival(self, seconds: float | None = None) -> None:
        """Waits until `next` need not, or for that long. Any exception cancels the call."""
        try:
            if not isinstance(self._outcome, Error):
                await arrival(self._outcome, seconds)
        except BaseException:
            self.cancel()
            raise

    def cancel(self) -> None:
        if isinstance(self._outcome, Error):
            self.end_trace(self._outcome.message)
        else:
            self._outcome.cancel()
            self.end_trace("the call was cancelled")

    def only_response(self) -> InferenceResponse:
        try:
            response = self.next()
        except Error as error:
            self.end_trace(error.message)
            # A call that started before its model was linked learns only now what the model declares.
            was_refused = error._code == Code.FAILED_PRECONDITION and "is decoupled: read its" in error.message
            return _fail(_is_decoupled(self._model) if was_refused else error)
        self.end_trace()
        if response is None:
            return _fail(Error(Code.INTERNAL, f"model {self._model!r} ended the call with no response"))
        return _respond(response)

    async def await_only_response(self) -> InferenceResponse:
        await self.arrival()
        return self.only_response()


def _is_decoupled(model: str) -> Error:
    return invalid(f"model {model!r} is decoupled: call it with decoupled=True")


@dataclass
class Outgoing:
    """All of a request that a model has made, but its inputs."""

    model: str
    version: str  # empty for the newest
    outputs: list[str]
    ident: str
    parameters: dict[str, Param]

    def wanted(self) -> list[str]:
        return self.outputs

    def params(self) -> Mapping[str, Param]:
        return self.parameters

    def request_id(self) -> str:
        return self.ident

    def cancelled(self) -> bool:
        return False

    def run(self, inputs: Mapping[str, Tensor], decoupled: bool) -> "InferenceResponse | ResponseIterator":
        hop = self._begin_hop()
        try:
            handle = self._handle()
            if not handle.linked():
                handle.await_link(self._timeout()).next()
            if decoupled or self._timeout() is not None or not handle.copies_kept_inputs():
                call = self._submit(handle, *_forward(inputs), decoupled, hop)
            else:
                call = self._submit(handle, *_lend_for_the_call(inputs), decoupled, hop)
        except Error as error:
            call = _Call(self.model, error._bare(), hop)
        return ResponseIterator(call) if decoupled else call.only_response()

    def start(self, inputs: Mapping[str, Tensor], decoupled: bool) -> "Awaitable[InferenceResponse | ResponseIterator]":
        hop = self._begin_hop()
        try:
            call = self._submit(self._handle(), *_forward(inputs), decoupled, hop)
        except Error as error:
            call = _Call(self.model, error._bare(), hop)
        work = ResponseIterator(call)._begun() if decoupled else call.await_only_response()
        futures = late("tensorduct._triton.futures")  # which imports asyncio
        execution: Awaitable[InferenceResponse | ResponseIterator] = futures.start(work, call.cancel)
        return execution

    def _begin_hop(self) -> traces.Hop | None:
        if traces.PARAMETER not in self.parameters:
            return None
        return traces.Hop(str(self.parameters[traces.PARAMETER]), self.model, self.version, self.ident)

    def _timeout(self) -> float | None:
        return int(self.parameters.get("timeout", 0)) / 1e6 or None

    def _handle(self) -> _core.Handle:
        """It may have no link yet."""
        key = self.model, self.version
        if key in own_names and (not own_names[key] or threading.current_thread() is threading.main_thread()):
            raise invalid(f"model {self.model!r} has one instance, which would wait for itself for ever")
        handle = _handles.get(key)
        if handle is not None and handle.linked():
            return handle
        address = daemon.query("address", name=self.model, version=self.version)  # fails at once, if it is to
        if handle is None:
            opened = _core.open_handle(address, settings.socket_path(None), 0, settings.wait_ns(_WAIT_SECONDS), True)
            handle = _handles.setdefault(key, opened)
        return handle

    def _submit(
        self,
        handle: _core.Handle,
        arrays: dict[str, Array],
        promises: int | dict[str, int],
        decoupled: bool,
        hop: traces.Hop | None,
    ) -> _Call:
        if not decoupled and handle.decoupled() and handle.linked():
            raise _is_decoupled(self.model)
        parameters = self.parameters if hop is None else self.parameters | {traces.PARAMETER: hop.own}
        arguments = arrays, self.outputs, parameters, self.ident, self._timeout()
        return _Call(self.model, handle.submit(*arguments, False, promises, not decoupled), hop)


def _forward(inputs: Mapping[str, Tensor]) -> tuple[dict[str, Array], dict[str, int]]:
    """Returns arrays and promises, for a callee that may still be reading when this model goes on."""
    arrays, promises = {}, {}
    for name, tensor in inputs.items():
        arrays[name], promises[name] = tensor._forward()
    return arrays, promises


def _lend_for_the_call(inputs: Mapping[str, Tensor]) -> tuple[dict[str, Array], int]:
    """Returns arrays and their promise, for a callee that has finished with them when `exec` returns."""
    promise = _core.UNCHANGED if threading.current_thread() is answering.thread else _core.NOT_BY_SENDER
    return {name: tensor._array for name, tensor in inputs.items()}, promise


def _respond(response: Response) -> InferenceResponse:
    if response.error is not None:
        return _fail(response.error)
    # Models write to what they are given.
    tensors = [Tensor._wrap(name, array if array.flags.writeable else array.copy()) for name, array in response.items()]
    return InferenceResponse(tensors, parameters=response.params)


def _fail(error: Error) -> InferenceResponse:
    code = Code.UNAVAILABLE if error._code in (Code.DEADLINE_EXCEEDED, Code.RESOURCE_EXHAUSTED) else error._code
    number = TritonError._STATUS.index(code) if code in TritonError._STATUS else TritonError.INTERNAL
    return InferenceResponse(error=TritonError(error.message, number))


class ResponseIterator:
    """A call's responses. A failure of the call is the last, though a model's own error need not be.

    Dropping the iterator cancels the call.
    """

    def __init__(self, call: _Call) -> None:
        self._call: _Call | None = call  # None once it has ended
        self._seen: list[InferenceResponse] | None = []  # None once they are too many to keep
        self._seen_bytes = 0
        self._replay: Iterator[InferenceResponse] = iter(())

    async def _begun(self) -> "ResponseIterator":
        """Waits for the first response, as Triton does, so that other tasks start before a `for` blocks the loop."""
        if self._call is not None:
            await self._call.arrival(_FIRST_RESPONSE_SECONDS)
        return self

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
        try:
            arrays = self._call.next()
        except Error as error:
            self._call.end_trace(error.message)
            self._call, response = None, _fail(error)
        else:
            if arrays is None:
                self._call.end_trace()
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
        call = self._call
        if call is not None:
            call.cancel()

    __del__ = cancel


def is_model_ready(model_name: Text, model_version: Text | int = "") -> bool:
    version = text(model_version, "model_version") if isinstance(model_version, Text) else str(model_version)
    return bool(daemon.ask("ready", name=text(model_name, "model_name"), version=version))


def load_model(model_name: Text, config: Text | None = "", files: Mapping[Text, bytes | str] | None = None) -> None:
    encoded = {}
    for path, content in (files or {}).items():
        data = content.encode() if isinstance(content, str) else content
        encoded[text(path, "a file's path").removeprefix("file:")] = base64.b64encode(data).decode()
    daemon.ask("load", name=text(model_name, "model_name"), config=text(config or "", "config"), files=encoded)


def unload_model(model_name: Text, unload_dependents: bool = False) -> None:
    daemon.ask("unload", name=text(model_name, "model_name"), dependents=bool(unload_dependents))
