"""A model's calls to other models, which go straight to their stubs."""

import base64
import functools
import threading
from collections import defaultdict
from collections.abc import Awaitable, Iterator, Mapping
from dataclasses import dataclass

from .._caller import Caller, Request
from .._conn import Response
from .._control import resolve_socket
from .._errors import Code, Error, invalid
from .._extensions import Param
from .._launch import Launch, Line
from .._ownership import Promise
from . import daemon, futures
from .arguments import Text, text
from .messages import InferenceResponse, TritonError
from .tensors import Tensor, TritonModelException

_WAIT_SECONDS = 10.0  # for a model whose stub is restarting
_REPLAY_BYTES = 1 << 20  # which count against the budget of the model that made them
_FIRST_RESPONSE_SECONDS = 2.0  # that awaiting a stream waits for, since the model may mean to cancel a silent one

_callers: dict[tuple[str, str], Caller] = {}
_lines: defaultdict[tuple[str, str], Line] = defaultdict(Line)
_opening: dict[tuple[str, str], threading.Lock] = {}
# The models and versions that this process alone serves, and whether they are decoupled.
own_names: dict[tuple[str, str], bool] = {}


@dataclass
class _Answering:
    """While this thread waits, no request can be answered, so no caller can rewrite an input that it has lent."""

    thread: threading.Thread | None = None  # None if any thread can answer, through a response sender


answering = _Answering()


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

    def run(self, inputs: Mapping[str, Tensor], decoupled: bool) -> "InferenceResponse | ResponseIterator":
        try:
            self._refuse_own_name()
            caller = self._connect(decoupled)
            request = self._request(decoupled)
            if decoupled or request.until is not None or not caller.copies_kept_inputs():
                _forward(inputs, request)
            else:
                _lend_for_the_call(inputs, request)
            launch = Launch(request, caller)
            launch.send_now()
        except Error as error:
            launch = Launch.refused(error)
        return ResponseIterator(launch) if decoupled else self._only_response(launch)

    def start(self, inputs: Mapping[str, Tensor], decoupled: bool) -> "Awaitable[InferenceResponse | ResponseIterator]":
        key = self.model, self.version
        try:
            self._refuse_own_name()
            request = self._request(decoupled)
            _forward(inputs, request)
            if self._linked():
                launch = Launch(request, self._connect(decoupled))
            else:
                launch = Launch(request, _callers.get(key), functools.partial(self._connect, decoupled))
            _lines[key].start(launch)
        except Error as error:
            launch = Launch.refused(error)
        work = ResponseIterator(launch)._begun() if decoupled else self._await_only_response(launch)
        return futures.start(work, launch.cancel)

    def _request(self, decoupled: bool) -> Request:
        timeout = int(self.parameters.get("timeout", 0)) / 1e6 or None
        return Request({}, sorted(self.wanted), self.parameters, self.ident, timeout, False, not decoupled)

    def _refuse_own_name(self) -> None:
        key = self.model, self.version
        if key in own_names and (not own_names[key] or threading.current_thread() is threading.main_thread()):
            raise invalid(f"model {self.model!r} has one instance, which would wait for itself for ever")

    def _linked(self) -> Caller | None:
        caller = _callers.get((self.model, self.version))
        return caller if caller is not None and caller.linked() else None

    def _connect(self, decoupled: bool) -> Caller:
        """It waits only if the model is not linked."""
        key = self.model, self.version
        caller = self._linked()
        if caller is None:
            address = daemon.query("address", name=self.model, version=self.version)  # fails at once, if it is to
            with _opening.setdefault(key, threading.Lock()):
                caller = _callers.get(key) or Caller(
                    address, resolve_socket(None), None, _WAIT_SECONDS, error_responses=True
                )
                _callers[key] = caller
        if caller.schema.decoupled and not decoupled:
            raise invalid(f"model {self.model!r} is decoupled: call it with decoupled=True")
        return caller

    def _only_response(self, launch: Launch) -> InferenceResponse:
        try:
            response = launch.next()
        except Error as error:
            return _fail(error)
        if response is None:
            return _fail(Error(Code.INTERNAL, f"model {self.model!r} ended the call with no response"))
        return _respond(response)

    async def _await_only_response(self, launch: Launch) -> InferenceResponse:
        await launch.arrival()
        return self._only_response(launch)


def _forward(inputs: Mapping[str, Tensor], request: Request) -> None:
    """Gives a request its inputs, for a callee that may still be reading them when this model goes on."""
    forwarded = {name: tensor._forward() for name, tensor in inputs.items()}
    request.inputs = {name: array for name, (array, _) in forwarded.items()}
    request.promises = {name: promise for name, (_, promise) in forwarded.items()}


def _lend_for_the_call(inputs: Mapping[str, Tensor], request: Request) -> None:
    """Gives a request its inputs, for a callee that has finished with them when `exec` returns."""
    request.inputs = {name: tensor._array for name, tensor in inputs.items()}
    if threading.current_thread() is not answering.thread:
        request.promises = dict.fromkeys(inputs, Promise.NOT_BY_SENDER)


def _respond(response: Response) -> InferenceResponse:
    if response.error is not None:
        return _fail(response.error)
    # Models write to what they are given.
    tensors = [Tensor._wrap(name, array if array.flags.writeable else array.copy()) for name, array in response.items()]
    return InferenceResponse(tensors, parameters=response.params)


def _fail(error: Error) -> InferenceResponse:
    code = Code.UNAVAILABLE if error.code in (Code.DEADLINE_EXCEEDED, Code.RESOURCE_EXHAUSTED) else error.code
    number = TritonError._STATUS.index(code) if code in TritonError._STATUS else TritonError.INTERNAL
    return InferenceResponse(error=TritonError(error.message, number))


class ResponseIterator:
    """A call's responses. A failure of the call is the last, though a model's own error need not be.

    Dropping the iterator cancels the call.
    """

    def __init__(self, launch: Launch) -> None:
        self._call: Launch | None = launch  # None once it has ended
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
