"""The way back from a request to whoever made it."""

import functools
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, TypeAlias

from .. import _extensions
from .._call import EXPIRED, Call
from .._errors import Code, Error
from .._express import express
from .._extensions import Param
from .._link import FINAL, RESPONSE, Feature
from .._server import emit, stage
from .declaration import Declaration
from .messages import InferenceResponse
from .tensors import TritonModelException

Prepared: TypeAlias = tuple[list[Any], bytes] | Error | None  # a response's parts and extensions, its error, or none

# What a stream may hold for a slow reader: 64 MiB, or 16,384 small responses.
_OUTBOX_BYTES = 64 << 20
_LEAST_RESPONSE_BYTES = 4 << 10


class Exchange(ABC):
    """Holds no tensor, so that those of a request go when the model drops them."""

    decoupled: bool
    wanted: frozenset[str]
    closed = False  # the model has sent its final flag
    ended = False  # the caller has had its final reply
    flags_set: Mapping[str, Param] | None = None  # by the model, in place of the caller's

    @abstractmethod
    def prepare(self, response: InferenceResponse) -> Prepared: ...

    def protect(self, prepared: Prepared) -> Prepared:
        """Makes the copies that `deliver` would, early."""
        return prepared

    @abstractmethod
    def deliver(self, prepared: Prepared, final: bool) -> None:
        """An error is always final. It does nothing once the call has ended."""

    def report(self, error: Error) -> None:
        """Delivers a stream's error response, which ends the call only for a caller that cannot take it otherwise."""
        self.deliver(error, True)

    def params(self) -> Mapping[str, Param]:
        return {}

    def request_id(self) -> str:
        return ""

    def cancelled(self) -> bool:
        return False

    def send(self, response: InferenceResponse | None, final: bool) -> None:
        if self.closed:
            raise TritonModelException("the request's final flag was already sent")
        if not self.decoupled and (response is None) != self.ended:
            raise TritonModelException("a model that is not decoupled sends exactly one response to each request")
        self.closed = final
        if self.ended:
            return
        if self.decoupled and not final and response is not None and response._error is not None:
            self.report(response._error._error())
        else:
            self.deliver(None if response is None else self.prepare(response), final or not self.decoupled)


class CallExchange(Exchange):
    _has_reported = False  # the caller has had an error response

    def __init__(self, call: Call, declaration: Declaration, batch: tuple[int, int, int]) -> None:
        """`batch` is when the execution started, and its numbers of calls and of rows."""
        self._call = call
        self._batch = batch
        self._declaration = declaration
        self.decoupled = declaration.decoupled
        self.wanted = call._plan.outputs

    def params(self) -> Mapping[str, Param]:
        return self._call.params

    def request_id(self) -> str:
        return self._call.id

    def cancelled(self) -> bool:
        return self._call.cancelled()

    def prepare(self, response: InferenceResponse) -> Prepared:
        if response._error is not None:
            return response._error._error()
        try:
            parts = self._declaration.encode(response._tensors, self._call)
            extensions = _extensions.encode(response._params) if response._params else b""
            if self._call._timed and not self.decoupled:
                start, calls, rows = self._batch
                delay = max(start - int(self._call._arrived * 1e9), 0) if self._call._arrived else 0
                extensions += _extensions.encode_timing(time.monotonic_ns() - start, calls, rows, delay)
            return parts, extensions
        except Error as error:
            return Error(error.code, error.message)

    def protect(self, prepared: Prepared) -> Prepared:
        try:
            if isinstance(prepared, tuple):
                stage(self._call, prepared[0])
        except Error as error:
            return Error(error.code, error.message)
        return prepared

    def deliver(self, prepared: Prepared, final: bool) -> None:
        call = self._call
        if isinstance(prepared, Error):
            with call._peer.endpoint.lock:
                if not self.ended:
                    self.ended = True
                    _fail(call, prepared)
            return
        parts, extensions = prepared or ([], b"")
        if express and prepared and not self.decoupled:
            with call._peer.endpoint.lock:
                if self.ended or express.reply(call, parts, extensions):
                    self.ended = True
                    return
        flags = (FINAL if final else 0) | (0 if prepared is None else RESPONSE)
        try:
            stage(call, parts)
            with call._peer.endpoint.lock:
                if self.ended:
                    return
                if self.decoupled:
                    size = sum(len(part) if type(part) is bytes else part.size for part in parts)
                    call._peer.post(
                        call,
                        final,
                        max(size, _LEAST_RESPONSE_BYTES),
                        functools.partial(emit, call, parts, extensions, flags),
                    )
                else:
                    emit(call, parts, extensions, flags)
                self.ended = final
                if call._outbox:
                    self._await_room(final)
        except Error as error:
            self.deliver(Error(error.code, error.message), True)

    def report(self, error: Error) -> None:
        call, peer = self._call, self._call._peer
        if Feature.ERROR_RESPONSES not in peer.link.features:
            self.deliver(error, True)
            return
        try:
            with peer.endpoint.lock:
                if not self.ended:
                    self._has_reported = True
                    size = max(len(error.message), _LEAST_RESPONSE_BYTES)
                    peer.post(call, False, size, functools.partial(peer.report, call, error))
                    if call._outbox:
                        self._await_room(False)
        except Error as expired:
            self.deliver(Error(expired.code, expired.message), True)

    def _await_room(self, final: bool) -> None:
        """Models written for Triton do not expect `send` to wait, so only a reader far behind makes it."""
        call, deadline = self._call, self._call.deadline
        call._peer.endpoint.poll()  # for credit
        until = None if deadline is None else time.monotonic() + deadline - time.time()
        if not (final or call._peer.endpoint.wait(lambda: call._outbox_bytes < _OUTBOX_BYTES, until)):
            raise Error(EXPIRED.code, EXPIRED.message)

    def __del__(self) -> None:
        if self.ended:
            return
        call = self._call
        if self._has_reported:  # the model took its error to be the end, and a second error would only hide the first
            call._peer.endpoint.later(call._peer.post, call, True, 0, functools.partial(emit, call, [], b"", FINAL))
        else:
            failure = Error(Code.INTERNAL, "the model dropped the request without a response or its final flag")
            call._peer.endpoint.later(_fail, call, failure)


def _fail(call: Call, failure: Error) -> None:
    call._peer.post(call, True, 0, functools.partial(call._peer.fail, call, failure))
