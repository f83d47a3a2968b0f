"""Runs the batches of a model with sequence_batching. The C library's queue has seated and ordered the requests."""

from collections.abc import Iterable, Mapping
from typing import Any

from .. import _core
from .._base.errors import Error
from .._base.settings import Param
from .._serving.policies import SequencePolicy
from .._serving.seats import Seats, SequenceCall
from .._values.arrays import zeros
from .._values.datatypes import Array, code_of_dtype
from .added_inputs import AddedInputs
from .declaration import Declaration
from .exchange import CallExchange, Exchange, Prepared
from .executor import Executor
from .messages import InferenceResponse


class _SequenceExchange(CallExchange):
    """A request of a sequence. It lasts through all the passes of an iterative one."""

    seat: int
    place: SequenceCall
    wants_another_pass = False

    def __init__(self, job: _core.Job, declaration: Declaration, added: AddedInputs) -> None:
        super().__init__(declaration)
        self.job = job
        self._added = added
        self.saved_inputs: dict[str, Array] = {}  # for its later passes

    def params(self) -> Mapping[str, Param]:
        place = self.place
        return {**super().params(), "sequence_id": place.id, "sequence_start": place.start, "sequence_end": place.end}

    def reschedule(self, wanted: bool) -> None:
        if self._declaration.iterative:
            self.wants_another_pass = wanted
        else:
            super().reschedule(wanted)

    def prepare(self, response: InferenceResponse) -> Prepared:
        """Stores the state, which is thus in place before the reply lets the next request start."""
        prepared = super().prepare(response)
        if isinstance(prepared, Error) or self.ended:
            return prepared
        try:
            self.place.state.update(self._added.next_states(response._tensors))
        except Error as error:
            return error._bare()
        return prepared


class _NullExchange(Exchange):
    """Fills an empty seat in a direct batch. Whatever the model sends is discarded."""

    def __init__(self, decoupled: bool) -> None:
        self.decoupled = decoupled

    def wanted(self) -> Iterable[str]:
        return ()

    def reschedule(self, wanted: bool) -> None:
        pass

    def prepare(self, response: InferenceResponse) -> Prepared:
        return "discarded"

    def deliver(self, prepared: Prepared, final: bool) -> None:
        self.ended = self.ended or final


class SequenceRunner:
    def __init__(
        self, policy: SequencePolicy, declaration: Declaration, added: AddedInputs, executor: Executor
    ) -> None:
        self._policy = policy
        self._declaration = declaration
        self._added = added
        self._executor = executor
        self._seats = Seats()
        self._rescheduled: dict[int, _SequenceExchange] = {}  # by their jobs' serials

    def run(self, batch: list[_core.Job | int]) -> bool:
        """Reports whether there was a batch."""
        exchanges: list[Exchange] = []
        inputs: list[dict[str, Any]] = []
        for job in batch:
            self._add(job, exchanges, inputs)
        if exchanges:
            self._executor.execute(exchanges, inputs)
        for exchange in exchanges:
            if isinstance(exchange, _SequenceExchange) and not exchange.ended:
                self._release(exchange)
        return bool(batch)

    def _add(self, job: _core.Job | int, exchanges: list[Exchange], inputs: list[dict[str, Any]]) -> None:
        if isinstance(job, int):
            exchange = self._rescheduled.pop(job)
            exchange.place = exchange.place._replace(start=False, end=False)
        else:
            exchange = _SequenceExchange(job, self._declaration, self._added)
            exchange.seat, exchange.place = self._seats.enter(exchange.job)
        try:
            arrays = self._inputs_of(exchange)
        except Error as error:
            exchange.deliver(error, True)
            return
        while self._policy.direct and len(exchanges) < exchange.seat:
            exchanges.append(_NullExchange(self._declaration.decoupled))
            inputs.append(self._null_inputs(arrays))
        exchanges.append(exchange)
        inputs.append(arrays)

    def _inputs_of(self, exchange: _SequenceExchange) -> dict[str, Any]:
        job, place = exchange.job, exchange.place
        if not self._policy.iterative:
            arrays = job.take_inputs()
        else:
            if not exchange.wants_another_pass:
                exchange.saved_inputs = job.take_inputs()
            exchange.wants_another_pass = False
            cancellation = job.why_cancelled()
            if cancellation is not None:
                raise cancellation
            # As on Triton, each pass gets the inputs as they were sent.
            arrays = {name: array.copy() for name, array in exchange.saved_inputs.items()}
        controls = self._added.controls(place.id, start=place.start, end=place.end, ready=True)
        return arrays | controls | self._added.states(place.state)

    def _null_inputs(self, real: dict[str, Array]) -> dict[str, Any]:
        arrays = {name: zeros(code_of_dtype(array.dtype), array.shape) for name, array in real.items()}
        return arrays | self._added.controls(0, start=False, end=False, ready=False)

    def _release(self, exchange: _SequenceExchange) -> None:
        """Follows an `execute` that has not ended the request."""
        if exchange.wants_another_pass:
            self._rescheduled[exchange.job.serial()] = exchange
            exchange.job.reschedule()
            return
        exchange.saved_inputs = {}
        if not self._added.has_state:  # or else the next request must wait for this one's last response
            exchange.job.set_aside()
