"""The way back from a request to whoever made it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

from .. import _core
from .._base.errors import Error
from .._base.settings import Param
from .._values.datatypes import Array
from .declaration import Declaration
from .messages import InferenceResponse
from .tensors import TritonModelException

# A response that is ready to be sent, or that goes nowhere, or its error, or no response.
Prepared: TypeAlias = _core.Reply | Literal["discarded"] | Error | None

# What a stream may hold for a slow reader. Models written for Triton do not expect `send` to wait, so it is a lot.
_BACKLOG_BYTES = 64 << 20


class Exchange(ABC):
    """Holds no tensor, so that those of a request go when the model drops them."""

    decoupled: bool
    closed = False  # the model has sent its final flag
    ended = False  # the caller has had its final reply
    flags_set: Mapping[str, Param] | None = None  # by the model, in place of the caller's

    @abstractmethod
    def wanted(self) -> Iterable[str]: ...

    @abstractmethod
    def prepare(self, response: InferenceResponse) -> Prepared: ...

    @abstractmethod
    def deliver(self, prepared: Prepared, final: bool) -> None:
        """An error is always final. It does nothing once the call has ended."""

    def report(self, error: Error) -> None:
        """Delivers a stream's error response, which ends the call only for a caller that cannot take it otherwise."""
        self.deliver(error, True)

    def reschedule(self, wanted: bool) -> None:
        """Says whether the request is to run again, once `execute` has returned."""
        if wanted:
            raise TritonModelException("rescheduling needs sequence_batching with iterative_sequence")

    def empty(self, shape: Sequence[int], dtype: Any) -> Array | None:
        """Returns an array that can be sent with no copy, if there is a caller to send it to."""
        return None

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
    """Dropping it ends a call that the model has left open."""

    _params: Mapping[str, Param] | None = None

    job: _core.Job  # which is set once the call has come

    def __init__(self, declaration: Declaration) -> None:
        self._declaration = declaration
        self.decoupled = declaration.decoupled

    def wanted(self) -> Iterable[str]:
        return filter(self.job.wants, self._declaration.schema.outputs)

    def empty(self, shape: Sequence[int], dtype: Any) -> Array | None:
        return self.job.empty(shape, dtype)

    def params(self) -> Mapping[str, Param]:
        if self._params is None:
            self._params = self.job.params()
        return self._params

    def request_id(self) -> str:
        return self.job.id()

    def cancelled(self) -> bool:
        return self.job.why_cancelled() is not None

    def prepare(self, response: InferenceResponse) -> Prepared:
        if response._error is not None:
            return response._error._error()
        try:
            reply = self._declaration.prepare(response._tensors, self.job)
            if response._params:
                reply.set_params(response._params)
        except Error as error:
            return error._bare()
        return reply

    def deliver(self, prepared: Prepared, final: bool) -> None:
        if self.ended:
            return
        if type(prepared) is _core.Reply:
            if prepared.send(final) and not final:
                self._await_reader()
            else:
                self.ended = True
            return
        self.ended = True
        if isinstance(prepared, Error):
            self.job.fail(*prepared._for_caller())
        else:
            self.job.finish()

    def report(self, error: Error) -> None:
        if self.job.report(*error._for_caller()):
            self._await_reader()
        else:
            self.ended = True

    def _await_reader(self) -> None:
        try:
            self.job.await_reader(_BACKLOG_BYTES)
        except Error as error:
            self.deliver(error, True)
