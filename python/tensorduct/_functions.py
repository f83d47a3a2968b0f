"""Runs a decorated function on the calls of its one queue."""

import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from . import _extensions
from ._call import Call
from ._counters import BUSY_NS, RUNNING
from ._encode import Encoder, Part, payload_of
from ._errors import Code, Error, wrong_output
from ._express import express
from ._link import FINAL, RESPONSE
from ._peer import log
from ._regulator import Regulator
from ._server import Server, emit, stage
from ._spec import Schema

_DRAIN_SECONDS = 5.0
_END = object()


class FunctionServer(Server):
    """Calls run one at a time, on the thread that polls the rings.

    A generator gives way after each response, so streams take turns, and one whose reader is slow
    holds up nobody.
    """

    def __init__(
        self,
        schema: Schema,
        function: Callable[..., Any],
        takes_call: bool,
        path: str,
        budget: int | None,
        stop: threading.Event | None,
    ) -> None:
        self._function = function
        self._takes_call = takes_call
        self._encoder = Encoder(schema.outputs)
        super().__init__(schema, deque(), path, budget, stop)
        self._regulator = Regulator(self._endpoint, self._queue)

    def serve(self) -> None:
        try:
            self.run(_DRAIN_SECONDS)
        finally:
            self._queue.extend(self._regulator.held)
            while self._queue:
                self._close_stream(self._queue.popleft())

    def _serve(self, ready: Callable[[], object], done: Callable[[], object], until: float | None) -> None:
        endpoint, queue = self._endpoint, self._queue
        lock, counters = endpoint.lock, endpoint.counters.words
        step = self._step if self._schema.decoupled else self._answer
        regulator, busy = self._regulator, 0
        while not done():
            with lock:
                counters[BUSY_NS] += busy
                counters[RUNNING] = 0
                regulator.await_calls(ready, until)
                if not queue:
                    busy = 0
                    continue
                call = queue.popleft()
                call._queued = False
                counters[RUNNING] = 1
            start = time.monotonic_ns()
            try:
                if call._extensions is not None and (cause := call._why_cancelled()):
                    raise Error(cause.code, cause.message)
                step(call)
                failure = None
            except Exception as error:
                failure = self._explain(error)
            if failure is not None:  # out here, the traceback no longer holds the inputs
                self._close_stream(call)
                with lock:
                    call._peer.fail(call, failure)
            busy = time.monotonic_ns() - start

    def _explain(self, error: Exception) -> Error:
        if isinstance(error, Error):
            return Error(error.code, error.message)
        log.error("model %r raised an exception", self._schema.name, exc_info=error)
        return Error(Code.INTERNAL, f"model {self._schema.name!r} raised {type(error).__name__}: {error}")

    def _start(self, call: Call) -> Any:
        inputs = call._take_inputs()
        return self._function(**inputs, call=call) if self._takes_call else self._function(**inputs)

    def _answer(self, call: Call) -> None:
        start = time.monotonic_ns() if call._timed else 0
        parts = self._encode(call, self._start(call))
        timing = _extensions.encode_timing(time.monotonic_ns() - start, 1, 0) if start else b""
        if express and not call._response_params:
            with self._endpoint.lock:
                if express.reply(call, parts, timing):
                    return
        self._reply(call, parts, FINAL | RESPONSE, timing)

    def _step(self, call: Call) -> None:
        """Takes one response from a generator."""
        if call._cause is not None:
            raise Error(call._cause.code, call._cause.message)
        if call._stream is None:
            call._stream = self._start(call)
        parts = self._encode(call, next(call._stream, _END))
        if parts is None:
            self._reply(call, [], FINAL | RESPONSE if call._response_params else FINAL)
        else:
            self._reply(call, parts, RESPONSE)

    def _encode(self, call: Call, result: Any) -> Any:
        """Returns the requested outputs' parts, having dropped the others untouched, or None at a stream's end."""
        if result is _END:
            return None
        schema, wanted = self._schema, call._plan.outputs
        parts: list[Part] = []
        try:
            if type(result) is not dict and not isinstance(result, Mapping):
                if result is not None and len(schema.outputs.names) != 1:
                    raise Error(
                        Code.INTERNAL, f"model {schema.name!r} must return a dict with any of {schema.outputs.names}"
                    )
                result = {} if result is None else {schema.outputs.names[0]: result}
            exact = result.keys() == wanted
            if express and exact and (usual := express.encode(self._encoder, result, self._endpoint, call._peer.heap)):
                return usual
            for name, value in result.items():
                if name in wanted and value is not None:
                    self._encoder.add(parts, name, value, call._alloc)
                else:
                    schema.outputs.find(name)
        except Error as error:
            raise wrong_output(error) from None
        if len(parts) != len(wanted) and not schema.decoupled:
            missing = [name for name in wanted & schema.outputs.required if result.get(name) is None]
            if missing:
                raise Error(
                    Code.INTERNAL, f"model {schema.name!r} did not make the requested outputs {sorted(missing)}"
                )
        return parts

    def _reply(self, call: Call, parts: list[Any], flags: int, extensions: bytes = b"") -> None:
        if call._response_params:
            extensions, call._response_params = extensions + _extensions.encode(call._response_params), None
        stage(call, parts)
        with self._endpoint.lock:
            emit(call, parts, extensions, flags)
            if flags & FINAL:
                return
            call._note_response(sum(map(payload_of, parts)))
            if call._credit or call._cause is not None:
                self._queue.append(call)
            else:
                call._parked = True

    def _close_stream(self, call: Call) -> None:
        stream: Any = call._stream
        call._stream = None
        if stream is not None:
            try:
                stream.close()
            except Exception as error:
                self._explain(error)
