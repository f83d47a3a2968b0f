"""Runs a decorated function on the calls of its one queue."""

import threading
from collections.abc import Callable, Generator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from .. import _core
from .._base import imports
from .._base.errors import Code, Error, log
from .._base.settings import Path
from .._values.spec import Schema
from . import batches
from .batches import Batch
from .call import Call, StreamCall
from .instance import running, stopping_at
from .policies import QueuePolicy
from .seats import Seats
from .yielding import forget_yielded, identify

if TYPE_CHECKING:
    from .coroutines import AsyncModel

_DRAIN_SECONDS = 5.0
_END = object()
_Call = TypeVar("_Call", bound=Call)


class Declared(NamedTuple):
    """What `model` has learnt of a function."""

    schema: Schema
    queue: QueuePolicy
    takes_call: bool
    concurrency: int  # of an async def; 0 for any other function


class _Stream(NamedTuple):
    call: StreamCall
    responses: Generator[Any, None, None]


class FunctionServer:
    """Calls run one at a time, on the thread that reads the links, unless the function is an async def.

    A generator gives way after each response, so streams take turns, and one whose reader is slow
    holds up nobody.
    """

    def __init__(self, declared: Declared, build: Callable[[], Callable[..., Any]]) -> None:
        self._schema, self._queue = declared.schema, declared.queue
        self._call_keyword = "call" if declared.takes_call else None
        self._seats = Seats() if self._queue.sequences.seats else None
        self._names = list(self._schema.outputs)
        self._streams: dict[int, _Stream] = {}  # by their jobs' serials
        self._async: AsyncModel | None = None
        self._function: Callable[..., Any]
        if declared.concurrency:
            with imports.guard():
                from . import coroutines  # asyncio is slow to import

            self._async = self._function = coroutines.AsyncModel(build, declared)
            self._call_keyword = coroutines.CALL_KEYWORD
        else:
            self._function = build()

    def serve(self, socket: Path, budget: int | str | None, stop: threading.Event | None) -> None:
        """Call it again only if the daemon has refused the model."""
        run = self._step if self._schema.decoupled else self._answer_batch if self._queue.batches else self._answer
        with (
            running(self._schema, socket, budget, _DRAIN_SECONDS, queue=self._queue, streams_take_turns=True) as server,
            stopping_at(stop, server),
        ):
            if self._async is None:
                while run(server):
                    pass
            else:
                self._async.run_workers(lambda: run(server))

    def close(self) -> None:
        for serial in list(self._streams):
            self._close_stream(serial)
        if self._async is not None:
            self._async.close()

    def _extra_arguments(self, call: Call | Batch) -> dict[str, Any]:
        return {self._call_keyword: call} if self._call_keyword else {}

    def _begin(self, call: _Call, job: _core.Job) -> _Call:
        call._job = job
        if self._seats is not None:
            _, call.sequence = self._seats.enter(job)
        return call

    def _answer_batch(self, server: _core.Server) -> bool:
        """Answers the next batch, and reports whether there was one."""
        jobs: list[Any] = server.next_batch()
        calls, inputs = [], []
        for job in jobs:
            try:
                inputs.append(job.take_inputs())
                calls.append(self._begin(Call(), job))
            except Error as error:
                job.fail(*error._for_caller())
        if calls:
            for call, reply in zip(calls, self._run_batch(Batch(calls, batches.rows_of(inputs)), inputs), strict=True):
                if isinstance(reply, Error):
                    call._job.fail(*reply._for_caller())
                else:
                    reply.send(True)
        return bool(jobs)

    def _run_batch(self, batch: Batch, inputs: list[dict[str, Any]]) -> list[_core.Reply | Error]:
        """It empties `inputs`, so that once it has returned only the model can be holding an array."""
        try:
            result = self._function(**batches.joined(inputs), **self._extra_arguments(batch))
            parts = batches.parted(self._outputs_of(result), batch)
        except Exception as error:
            return [self._explain(error)] * len(batch.calls)
        finally:
            inputs.clear()
        replies: list[_core.Reply | Error] = []
        for call, outputs in zip(batch.calls, parts, strict=True):
            call._response_params = batch.response_params | call._response_params
            try:
                replies.append(self._prepare(call, outputs))
            except Exception as error:
                replies.append(self._explain(error))
        return replies

    def _answer(self, server: _core.Server) -> bool:
        """Answers the next call, and reports whether there was one."""
        call = Call()  # now, while nobody is waiting
        arguments, as_outputs = {self._call_keyword: call} if self._call_keyword else {}, self._outputs_of
        job: Any = server.next()
        if job is None:
            return False
        call._job = job
        if self._seats is not None:
            _, call.sequence = self._seats.enter(job)
        try:
            job.answer(self._function, arguments, as_outputs, call._response_params)
            return True
        except Exception as error:
            failure = self._explain(error)
        job.fail(*failure._for_caller())  # out here, the traceback no longer holds the inputs
        return True

    def _step(self, server: _core.Server) -> bool:
        """Takes one response from a generator, and reports whether there was a job."""
        job = server.next()
        if job is None:
            return False
        if isinstance(job, int):
            call, serial = self._streams[job].call, job
        else:
            call, serial = self._begin(StreamCall(), job), job.serial()
        failure: Error | None = call._job.why_cancelled()
        try:
            if failure is None and self._send_next(call, serial):
                call._job.requeue()
                return True
        except Exception as error:
            failure = self._explain(error)
        self._close_stream(serial)
        if failure is not None:
            call._job.fail(*failure._for_caller())
        return True

    def _send_next(self, call: StreamCall, serial: int) -> bool:
        """Reports whether the stream goes on."""
        if serial not in self._streams:
            extra = self._extra_arguments(call)
            self._streams[serial] = _Stream(call, self._function(**call._job.take_inputs(), **extra))
        result = next(self._streams[serial].responses, _END)
        if result is not _END:
            reply = self._prepare(call, result)
            yielded = identify(self._outputs_of(result).values()) if call._has_large_array else None
            del result  # an array that still lives when the reply is sent is the model's, and is copied
            if yielded:
                forget_yielded(self._streams[serial].responses, yielded)
            return reply.send(False)
        if call._response_params:
            self._prepare(call, None).send(True)
        else:
            call._job.finish()
        return False

    def _prepare(self, call: Call, result: Any) -> _core.Reply:
        reply = call._job.prepare(self._outputs_of(result))
        if call._response_params:
            params, call._response_params = call._response_params, {}
            reply.set_params(params)
        return reply

    def _outputs_of(self, result: Any) -> dict[str, Any]:
        if result is None:
            return {}
        if isinstance(result, Mapping):
            return dict(result)
        if len(self._names) != 1:
            raise Error(Code.INTERNAL, f"model {self._schema.name!r} must return a dict with any of {self._names}")
        return {self._names[0]: result}

    def _explain(self, error: Exception) -> Error:
        if isinstance(error, Error):
            return error._bare()
        log.error("model %r raised an exception", self._schema.name, exc_info=error)
        return Error(Code.INTERNAL, f"model {self._schema.name!r} raised {type(error).__name__}: {error}")

    def _close_stream(self, serial: int) -> None:
        stream = self._streams.pop(serial, None)
        try:
            if stream is not None:
                stream.responses.close()
        except Exception as error:
            self._explain(error)
