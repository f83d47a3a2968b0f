"""Runs a model's function on the calls of its one queue."""

import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from . import _extensions
from ._call import Call
from ._counters import BUSY_NS, COPIED
from ._encode import Encoder, Part, copy_if_held, join
from ._endpoint import Endpoint
from ._errors import Code, Error
from ._link import DRAIN, FINAL, REPLY, RESPONSE
from ._peer import log
from ._registration import Registration
from ._spec import Schema

_DRAIN_SECONDS = 5.0
_END = object()


class Server:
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
        self._schema = schema
        self._function = function
        self._takes_call = takes_call
        self._stop = stop
        self._stopping = False
        self._encoder = Encoder(schema.outputs)
        self._queue: deque[Call] = deque()
        self._endpoint = Endpoint("stub", budget, self._chore)
        try:
            self._registration = Registration(path, schema, self._endpoint, self._queue)
        except BaseException:
            self._endpoint.close(Error(Code.UNAVAILABLE, "the stub did not start"))
            raise

    def stop(self) -> None:
        """A signal handler may call it."""
        self._stopping = True
        if not self._endpoint.closed:
            self._endpoint.interrupt()

    def _chore(self) -> None:
        if self._stop is not None and self._stop.is_set() and not self._stopping:
            self.stop()

    def run(self) -> None:
        registration, queue = self._registration, self._queue
        try:
            self._serve(
                lambda: queue or self._stopping or registration.refusal,
                lambda: self._stopping or registration.refusal,
                None,
            )
            registration.stop()
            with self._endpoint.lock:
                for peer in registration.peers.values():
                    peer.link.send(DRAIN)
            until = time.monotonic() + _DRAIN_SECONDS
            self._serve(
                lambda: queue or not registration.peers,
                lambda: not registration.peers or time.monotonic() >= until,
                until,
            )
        finally:
            registration.stop()
            self._endpoint.close(Error(Code.UNAVAILABLE, "the stub is stopping"))
            while queue:
                self._close_stream(queue.popleft())
        if registration.refusal:
            raise registration.refusal

    def _serve(self, ready: Callable[[], object], done: Callable[[], object], until: float | None) -> None:
        endpoint, queue = self._endpoint, self._queue
        lock, counters = endpoint.lock, endpoint.counters.words
        step = self._step if self._schema.decoupled else self._answer
        busy = 0
        while not done():
            with lock:
                counters[BUSY_NS] += busy
                if queue:
                    endpoint.drain()  # for cancels, and credit
                if not (queue or (endpoint.wait(ready, until) and queue)):
                    busy = 0
                    continue
                call = queue.popleft()
                call._queued = False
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
                self._detach_inputs(call)
                with lock:
                    call._peer.fail(call, failure)
            busy = time.monotonic_ns() - start

    def _explain(self, error: Exception) -> Error:
        if isinstance(error, Error):
            return Error(error.code, error.message)
        log.error("model %r raised an exception", self._schema.name, exc_info=error)
        return Error(Code.INTERNAL, f"model {self._schema.name!r} raised {type(error).__name__}: {error}")

    def _start(self, call: Call) -> Any:
        inputs, call._inputs = call._inputs, {}
        return self._function(**inputs, call=call) if self._takes_call else self._function(**inputs)

    def _answer(self, call: Call) -> None:
        self._reply(call, self._encode(call, self._start(call)), FINAL | RESPONSE)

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
            for name, value in result.items():
                if name in wanted and value is not None:
                    self._encoder.add(parts, name, value, call._alloc)
                else:
                    schema.outputs.find(name)
        except Error as error:
            raise (
                Error(Code.INTERNAL, f"wrong output: {error}") if error.code == Code.INVALID_ARGUMENT else error
            ) from None
        if len(parts) != len(wanted) and not schema.decoupled:
            missing = [name for name in wanted & schema.outputs.required if result.get(name) is None]
            if missing:
                raise Error(
                    Code.INTERNAL, f"model {schema.name!r} did not make the requested outputs {sorted(missing)}"
                )
        return parts

    def _reply(self, call: Call, parts: list[Any], flags: int) -> None:
        peer, extensions = call._peer, b""
        if call._response_params:
            extensions, call._response_params = _extensions.encode(call._response_params), None
        inline = len(parts) == 1 and type(parts[0]) is bytes and not extensions
        if not inline:
            copy_if_held(parts, call._alloc)
        if call._mappings and flags & FINAL:
            self._detach_inputs(call)
        with self._endpoint.lock:
            body = b""
            if inline:
                body = parts[0]
            elif peer.link.error is None:
                body, copied = join(parts, extensions, peer.link)
                peer.link.counters[COPIED] += copied
            if flags & FINAL:
                peer.finish(call, flags, 0, len(parts), body)
                return
            peer.link.send(REPLY, flags, 0, call._ident, len(parts), body)
            call._credit -= 1
            if call._credit or call._cause is not None:
                self._queue.append(call)
            else:
                call._parked = True

    @staticmethod
    def _detach_inputs(call: Call) -> None:
        """The caller may rewrite a tensor that it retained once the call has ended."""
        for reference in call._mappings:
            if (mapping := reference()) is not None:
                mapping.detach()

    def _close_stream(self, call: Call) -> None:
        stream: Any = call._stream
        call._stream = None
        if stream is not None:
            try:
                stream.close()
            except Exception as error:
                self._explain(error)
