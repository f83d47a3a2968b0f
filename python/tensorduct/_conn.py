"""A backend's link to one instance, with the calls in flight on it. The endpoint's lock guards it."""

import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from types import MappingProxyType

from ._counters import CALLS, FAILED, IN_FLIGHT, ROW_CALLS, ROW_IN_FLIGHT, ROW_PAYLOAD, latency_word
from ._datatypes import Array
from ._decode import Decoder
from ._errors import Code, Error, code_of, violation
from ._extensions import Extensions, Param
from ._ledger import process_ledger
from ._link import CALL, CANCEL, CREDIT, DRAIN, FINAL, FORGET, REPLY, RESPONSE, URGE, WINDOW, Feature, Link
from ._memory import SMALL_BYTES
from ._spec import Plan, Schema

_MAX_CACHED_PLANS = 256


class Response(dict[str, Array]):
    """The outputs by name. Each array is valid for as long as Python holds it."""

    params: Mapping[str, Param] = MappingProxyType({})
    """The response parameters."""

    error: Error | None = None
    """What a decoupled model has sent in place of outputs, if the handle was opened with `error_responses`."""

    _large = False  # a stub that is short of memory waits to hear that it has been read


class Pending:
    """A call that was sent."""

    failure: Error | None = None
    waker: Callable[[], object] | None = None  # of an event loop
    credit = WINDOW
    taken = 0  # responses read since the last credit

    def __init__(self, conn: "Conn", ident: int, plan: Plan) -> None:
        self.conn: Conn | None = conn  # None once it is no longer in flight
        self.ident = ident
        self.plan = plan
        self.responses: deque[Response] = deque()

    def ready(self) -> object:
        return self.responses or self.conn is None

    def add(self, response: Response) -> None:
        self.responses.append(response)
        self.credit -= 1

    def take(self) -> Response | None:
        """Returns the next response of a call that is ready, or None after the last."""
        if not self.responses:
            if self.failure is not None:
                raise Error(self.failure.code, self.failure.message)
            return None
        if self.conn is not None:
            self.taken += 1
            if self.taken == WINDOW // 2 or self.responses[0]._large:
                self.conn.link.send(CREDIT, 0, self.taken, self.ident)
                self.credit += self.taken
                self.taken = 0
        return self.responses.popleft()

    def cancel(self, failure: Error | None = None) -> None:
        """The call's slot and its inputs stay the stub's until the stub says otherwise."""
        if self.conn is not None:
            self.conn.calls[self.ident] = None
            self.conn.link.send(CANCEL, ident=self.ident)
            self.conn, self.failure = None, failure


class Conn:
    __slots__ = ("__dict__", "_decoder", "_free_slots", "_on_retire", "_sent_at", "_serial", "calls", "link", "plans")

    def __init__(
        self, link: Link, schema: Schema, instance: int, ident: int, pid: int, on_retire: Callable[["Conn"], None]
    ) -> None:
        self.link = link
        self.schema = schema
        self.instance = instance
        self.ident = ident
        self.calls: dict[int, Pending | None] = {}  # None if the caller has given up
        self.plans: dict[Plan, int] = {}  # oldest first
        self.preparing: dict[Plan, float] = {}  # since when
        self.ended = threading.Event()
        self.cause: Error | None = None
        self._decoder = Decoder(link, schema.outputs, model=False)
        self._pid = pid
        self._on_retire: Callable[[Conn], None] | None = on_retire
        self._free_slots: list[int] = []
        self._serial = 0
        self._sent_at: dict[int, int] = {}
        # A model that the daemon has started makes its calls in the middle of others, so none may be held back.
        if process_ledger() is not None and Feature.URGE in link.features:
            link.send(URGE)

    def load(self) -> int:
        return len(self.calls) + self.link.peer_load()

    def add_plan(self, plan: Plan, ident: int) -> None:
        if len(self.plans) == _MAX_CACHED_PLANS:
            self.link.send(FORGET, arg=self.plans.pop(next(iter(self.plans))))
        self.plans[plan] = ident
        del self.preparing[plan]

    def send(self, plan: Plan, tensors: int, body: bytes, payload: int) -> Pending:
        link, calls = self.link, self.calls
        self._serial += 1
        ident = self._serial << 16 | (self._free_slots.pop() if self._free_slots else len(calls))
        self._sent_at[ident] = time.monotonic_ns()
        calls[ident] = None  # if the rest is interrupted, it stands as a call that was given up
        link.counters[IN_FLIGHT] += 1
        link.send(CALL, 0, self.plans[plan], ident, tensors, body)
        pending = calls[ident] = Pending(self, ident, plan)
        link.counters[link.row + ROW_PAYLOAD] += payload
        link.counters[link.row + ROW_IN_FLIGHT] = len(calls)
        return pending

    def retire(self) -> None:
        """Takes no more calls, and closes the link once the last has ended."""
        if self._on_retire is not None:
            self._on_retire(self)
            self._on_retire = None
        if not self.calls:
            self.link.close(Error(Code.UNAVAILABLE, "the instance is stopping"))

    def receive(self, kind: int, flags: int, tensors: int, arg: int, ident: int, body: bytes) -> None:
        if kind == REPLY and ident in self.calls:
            self._deliver(flags, tensors, arg, ident, body)
        elif kind != DRAIN:
            raise violation(
                f"a stub sent a record of kind {kind} for call {ident:#x}, which is unknown or not in flight"
            )
        if kind == DRAIN or self._on_retire is None:
            self.retire()

    def _deliver(self, flags: int, tensors: int, code: int, ident: int, body: bytes) -> None:
        arrays, rest, fault = self._decoder.decode(tensors, body)
        self.link.counters[self.link.row + ROW_PAYLOAD] += self._decoder.payload
        extensions = Extensions(rest) if rest else None
        pending = self.calls[ident]
        if not flags & FINAL and not self._may_go_on(code, pending):
            raise violation(f"a reply to call {ident:#x} is not final, though it failed, is ordinary or had no credit")
        failure = None
        if code:
            failure = Error(code_of(code), extensions.error_text if extensions else "")
            if pending is not None and not flags & FINAL:
                response = Response()
                response.error, failure = failure, None
                pending.add(response)
        elif pending is not None and flags & RESPONSE:
            if fault or not arrays.keys() <= pending.plan.outputs:
                fault = fault or f"{sorted(arrays.keys() - pending.plan.outputs)} was not requested"
                failure = Error(Code.INTERNAL, f"model {self.schema.name!r} sent a wrong output: {fault}")
            else:
                response = Response(arrays)
                if extensions is not None:
                    response.params = extensions.params
                if not flags & FINAL:
                    response._large = self._decoder.payload > SMALL_BYTES
                pending.add(response)
        if flags & FINAL:
            self._finish(ident, failure)
        elif pending is not None:
            if failure is not None:
                pending.cancel(failure)
            if pending.waker is not None:
                pending.waker()

    def _may_go_on(self, code: int, pending: Pending | None) -> bool:
        """Reports whether a reply with a status may leave its call in flight."""
        if code and Feature.ERROR_RESPONSES not in self.link.features:
            return False
        return self.schema.decoupled and (pending is None or pending.credit > 0)

    def _finish(self, ident: int, failure: Error | None) -> None:
        if (pending := self.calls.pop(ident)) is not None:  # at once, or an exception below would let it end twice
            pending.conn, pending.failure = None, failure
        self._free_slots.append(ident & 0xFFFF)
        counters, row = self.link.counters, self.link.row
        counters[IN_FLIGHT] -= 1
        counters[CALLS] += 1
        counters[row + ROW_IN_FLIGHT] = len(self.calls)
        counters[row + ROW_CALLS] += 1
        counters[row + latency_word(time.monotonic_ns() - self._sent_at.pop(ident))] += 1
        if failure is not None:
            counters[FAILED] += 1
        if pending is not None and pending.waker is not None:
            pending.waker()

    def closed(self, cause: Error) -> None:
        if cause.code != Code.FAILED_PRECONDITION:
            code = Code.INTERNAL if cause.code == Code.INTERNAL else Code.UNAVAILABLE
            cause = Error(code, f"lost the link to model {self.schema.name!r} (pid {self._pid}): {cause}")
        self.cause = cause
        for ident in list(self.calls):
            self._finish(ident, cause)
        self.retire()
        self.ended.set()
