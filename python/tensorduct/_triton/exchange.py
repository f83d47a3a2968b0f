"""The way back from a request to whoever made it."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, TypeAlias

from .. import _extensions
from .._call import EXPIRED, Call
from .._errors import Code, Error
from .._extensions import Param
from .._link import FINAL, RESPONSE
from .._server import emit, stage
from .declaration import Declaration
from .messages import InferenceResponse
from .tensors import TritonModelException

Prepared: TypeAlias = tuple[list[Any], bytes] | Error | None  # a response's parts and extensions, its error, or none


class Exchange(ABC):
    """Holds no tensor, so that those of a request go when the model drops them."""

    decoupled: bool
    wanted: frozenset[str]
    closed = False  # the model has sent its final flag
    ended = False  # the caller has had its final reply

    @abstractmethod
    def prepare(self, response: InferenceResponse) -> Prepared: ...

    @abstractmethod
    def deliver(self, prepared: Prepared, final: bool) -> None:
        """An error is always final. It does nothing once the call has ended."""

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
        if not self.ended:
            self.deliver(None if response is None else self.prepare(response), final or not self.decoupled)


class CallExchange(Exchange):
    def __init__(self, call: Call, declaration: Declaration) -> None:
        self._call = call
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
            parts = self._declaration.encode(response._tensors, self.wanted, self._call._alloc)
            return parts, _extensions.encode(response._params) if response._params else b""
        except Error as error:
            return Error(error.code, error.message)

    def deliver(self, prepared: Prepared, final: bool) -> None:
        call = self._call
        failure = prepared if isinstance(prepared, Error) else None
        if failure is None:
            parts, extensions = prepared if isinstance(prepared, tuple) else ([], b"")
            flags = (FINAL if final else 0) | (0 if prepared is None else RESPONSE)
            try:
                stage(call, parts, flags)
                with call._peer.endpoint.lock:
                    if not final:
                        self._await_credit()
                    if not self.ended:
                        emit(call, parts, extensions, flags)
                        self.ended = final
                return
            except Error as error:
                failure = Error(error.code, error.message)
        stage(call, [], FINAL)
        with call._peer.endpoint.lock:
            if not self.ended:
                self.ended = True
                call._peer.fail(call, failure)

    def _await_credit(self) -> None:
        call, deadline = self._call, self._call.deadline
        until = None if deadline is None else time.monotonic() + deadline - time.time()
        in_time = call._peer.endpoint.wait(lambda: call._credit or call._cause or self.ended, until)
        if cause := call._cause if in_time else EXPIRED:
            raise Error(cause.code, cause.message)

    def __del__(self) -> None:
        if not self.ended:
            call = self._call
            failure = Error(Code.INTERNAL, "the model dropped the request without a response or its final flag")
            call._peer.endpoint.later(call._peer.fail, call, failure)
