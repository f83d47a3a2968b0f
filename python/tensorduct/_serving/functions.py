"""Runs a decorated function on the calls of its one queue."""

import threading
from collections.abc import Callable, Generator, Mapping
from typing import Any, NamedTuple

from .. import _core
from .._base.errors import Code, Error, log
from .._base.settings import Path
from .._values.spec import Schema
from .call import Call
from .instance import running, stopping_at
from .policies import QueuePolicy, SequencePolicy
from .seats import Seats

_DRAIN_SECONDS = 5.0
_END = object()


class _Stream(NamedTuple):
    call: Call
    responses: Generator[Any, None, None]


class FunctionServer:
    """Calls run one at a time, on the thread that reads the links.

    A generator gives way after each response, so streams take turns, and one whose reader is slow
    holds up nobody.
    """

    def __init__(
        self, schema: Schema, function: Callable[..., Any], takes_call: bool, sequences: SequencePolicy
    ) -> None:
        self._schema = schema
        self._function = function
        self._takes_call = takes_call
        self._queue = QueuePolicy(sequences=sequences)
        self._seats = Seats() if sequences.seats else None
        self._names = list(schema.outputs)
        self._streams: dict[int, _Stream] = {}  # by their jobs' serials

    def serve(self, socket: Path, budget: int | str | None, stop: threading.Event | None) -> None:
        run = self._step if self._schema.decoupled else self._answer
        try:
            with (
                running(
                    self._schema, socket, budget, _DRAIN_SECONDS, queue=self._queue, streams_take_turns=True
                ) as server,
                stopping_at(stop, server),
            ):
                while run(server):
                    pass
        finally:
            for serial in list(self._streams):
                self._close_stream(serial)

    def _answer(self, server: _core.Server) -> bool:
        """Answers the next call, and reports whether there was one."""
        call = Call()  # now, while nobody is waiting
        arguments, as_outputs = {"call": call} if self._takes_call else {}, self._outputs_of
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
            call, serial = Call(), job.serial()
            call._job = job
            if self._seats is not None:
                _, call.sequence = self._seats.enter(job)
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

    def _send_next(self, call: Call, serial: int) -> bool:
        """Reports whether the stream goes on."""
        if serial not in self._streams:
            extra = {"call": call} if self._takes_call else {}
            self._streams[serial] = _Stream(call, self._function(**call._job.take_inputs(), **extra))
        result = next(self._streams[serial].responses, _END)
        if result is not _END:
            reply = self._prepare(call, result)
            del result  # an array that still lives when the reply is sent is the model's, and is copied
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
