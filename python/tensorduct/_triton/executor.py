"""Calls a TritonPythonModel's hooks."""

import inspect
import os
import threading
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from .. import _core
from .._base.errors import Code, Error, log
from .._base.imports import late
from . import bls, placement
from .declaration import Declaration
from .exchange import CallExchange, Exchange, Prepared
from .messages import InferenceResponse
from .requests import InferenceRequest

if TYPE_CHECKING:
    import asyncio


def describe(error: BaseException) -> str:
    """Returns an exception with its traceback, less the frames that are ours or the importer's."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [
        frame for frame in report.stack if "/tensorduct/_" not in frame.filename and "<frozen" not in frame.filename
    ]
    return "".join(report.format()).strip()


def die(error: BaseException) -> NoReturn:
    """Ends the process now, as for `sys.exit`, whatever its other threads do. The daemon tells the callers."""
    code = error.code if isinstance(error, SystemExit) else describe(error)
    if not isinstance(code, int | None):
        log.error("%s", code)
    os._exit(code if isinstance(code, int) else int(code is not None))


def _run_loop(loop: "asyncio.AbstractEventLoop") -> None:
    try:
        loop.run_forever()
    except BaseException as error:
        die(error)


class Executor:
    answer_job: Callable[[_core.Job], None] | None = None  # how one of our own runtimes takes a lone call

    def __init__(self, model: Any, declaration: Declaration, instance_name: str) -> None:
        self._model = model
        self._declaration = declaration
        self._instance_name = instance_name
        self._loop: asyncio.AbstractEventLoop | None = None
        if any(inspect.iscoroutinefunction(getattr(model, hook, None)) for hook in ("execute", "is_ready")):
            self._loop = late("asyncio").new_event_loop()
            threading.Thread(target=_run_loop, args=[self._loop], name="model event loop", daemon=True).start()
        self.answers_in_place = not (declaration.decoupled or inspect.iscoroutinefunction(model.execute))
        self._may_place = self.answers_in_place
        self._placement: placement.Placement | None = None  # from the first large output on
        if not declaration.decoupled:
            bls.answering.thread = threading.current_thread()

    def execute(self, exchanges: list[Exchange], inputs: list[dict[str, Any]]) -> None:
        """Runs one batch. It empties `inputs`, so that an output that is an input can go by reference."""
        try:
            prepared = self._prepare(exchanges, inputs)
        except Exception as error:
            prepared = [self._failure(error)] * len(exchanges)
        except BaseException as error:
            die(error)
        self._deliver(exchanges, prepared)

    def answer_next(self, server: _core.Server) -> bool:
        """Runs the next call as a batch of one, and reports whether there was one. It is `execute`, made quick."""
        # What needs no call is made first, while nobody is waiting.
        exchange = CallExchange(self._declaration)
        exchanges: list[Exchange] = [exchange]
        requests = [InferenceRequest.__new__(InferenceRequest)]
        requests[0]._exchange = exchange
        job: Any = server.next()
        if job is None:
            return False
        exchange.job = job
        try:
            requests[0]._inputs = self._declaration.tensors(job.take_inputs())
        except Error as error:
            exchange.deliver(error, True)
            return True
        try:
            if self._placement is None:
                responses = self._model.execute(requests)
            else:
                responses = self._placement.execute(self._model.execute, requests, job)
            if type(responses) is list and len(responses) == 1 and type(responses[0]) is InferenceResponse:
                reply = exchange.prepare(responses[0])
                if type(reply) is _core.Reply and not exchange.ended and self._placement is None:
                    exchange.ended = reply.send_if_small()
                    if exchange.ended:
                        return True
                prepared = [reply]
            else:
                prepared = self._prepare_responses(responses, exchanges)
        except Exception as error:
            prepared = [self._failure(error)]
        except BaseException as error:
            die(error)
        requests = responses = None  # type: ignore[assignment]
        self._deliver(exchanges, prepared)
        job.set_aside()
        return True

    def _deliver(self, exchanges: list[Exchange], prepared: list[Prepared]) -> None:
        """The requests and responses must be gone by now, so that an array that still lives is the model's."""
        for index, reply in enumerate(prepared):
            if reply is not None:
                exchanges[index].deliver(reply, True)
                if self._may_place and type(reply) is _core.Reply and reply.largest_copy() >= _core.OFFER_BYTES:
                    self._watch(exchanges[index])
        if self._placement is not None:
            self._placement.learn()

    def _watch(self, exchange: Exchange) -> None:
        """Tries to save the copy in this caller's later calls."""
        if self._placement is None and placement.is_allowed():
            self._placement = placement.Placement()
        self._may_place = self._placement is not None
        if self._placement is not None and type(exchange) is CallExchange:
            self._placement.watch(exchange.job)

    def _prepare(self, exchanges: list[Exchange], inputs: list[dict[str, Any]]) -> list[Prepared]:
        requests = []
        for index, arrays in enumerate(inputs):
            request = InferenceRequest.__new__(InferenceRequest)
            request._exchange, request._inputs = exchanges[index], self._declaration.tensors(arrays)
            requests.append(request)
        inputs.clear()
        if self._placement is not None and len(exchanges) == 1 and type(only := exchanges[0]) is CallExchange:
            responses = self._placement.execute(self._model.execute, requests, only.job)
        else:
            responses = self._model.execute(requests)
        return self._prepare_responses(responses, exchanges)

    def _prepare_responses(self, responses: Any, exchanges: list[Exchange]) -> list[Prepared]:
        if self._loop is not None and inspect.iscoroutine(responses):
            future = late("asyncio").run_coroutine_threadsafe(self._guarded(responses, exchanges), self._loop)
            # Only once `execute` has returned is it known which requests are rescheduled.
            goes_on = self._declaration.decoupled and not self._declaration.iterative
            responses = None if goes_on else future.result()
        if responses is None:
            return []
        self._check_result(responses, exchanges)
        prepared = []
        for index, response in enumerate(responses):
            prepared.append(None if response is None else exchanges[index].prepare(response))
        return prepared

    async def _guarded(self, execution: Any, exchanges: list[Exchange]) -> Any:
        try:
            responses = await execution
            if responses is not None:
                self._check_result(responses, exchanges)
            return responses
        except Exception as error:
            failure = self._failure(error)
            for exchange in exchanges:
                exchange.deliver(failure, True)

    def _check_result(self, responses: Any, exchanges: list[Exchange]) -> None:
        if self._declaration.decoupled:
            raise TypeError("a decoupled model's execute must return None")
        if not isinstance(responses, list) or len(responses) != len(exchanges):
            raise TypeError(f"execute must return a list with a response for each of its {len(exchanges)} requests")
        for response in responses:
            if response is not None and not isinstance(response, InferenceResponse):
                raise TypeError(f"execute returned a {type(response).__name__} in place of an InferenceResponse")

    def _failure(self, error: Exception) -> Error:
        text = describe(error)
        log.error("execute failed: %s", text)
        # Triton's clients look for this wording.
        start = f"Failed to process the request(s) for model '{self._instance_name}', message: "
        return Error(Code.INTERNAL, f"{start}{type(error).__name__}: {error}\n\n{text}")

    def has_readiness(self) -> bool:
        return hasattr(self._model, "is_ready")

    def is_ready(self) -> bool:
        try:
            ready = self._model.is_ready()
            if self._loop is not None and inspect.iscoroutine(ready):
                future = late("asyncio").run_coroutine_threadsafe(ready, self._loop)
                ready = future.result()
            if not isinstance(ready, bool):
                raise TypeError(f"is_ready returned a {type(ready).__name__}, not a bool")
            return ready
        except Exception as error:
            log.error("is_ready failed: %s", describe(error))
            return False

    def finalize(self) -> None:
        if self._loop is not None:
            self._loop.call_soon_threadsafe(self._loop.stop)
        try:
            if hasattr(self._model, "finalize"):
                self._model.finalize()
        except Exception as error:
            log.error("finalize failed: %s", describe(error))
