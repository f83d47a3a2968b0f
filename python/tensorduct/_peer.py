"""A stub's link to one backend, with the calls in flight on it. The endpoint's lock guards it."""

import logging
from collections import deque
from collections.abc import Callable

from ._call import Call, Streaming
from ._counters import CALLS, FAILED, IN_FLIGHT, ROW_CALLS, ROW_IN_FLIGHT, ROW_LENT
from ._decode import Decoder
from ._endpoint import Endpoint
from ._errors import Code, Error, invalid, number_of, violation
from ._extensions import Extensions, encode_error
from ._heap import Heap
from ._link import CALL, CANCEL, CREDIT, FINAL, FORGET, MAX_CALLS, REPLY, TIMED, URGE, WINDOW, Link
from ._spec import Plan, Schema

log = logging.getLogger("tensorduct")
_MAX_PLANS = 1024


class Peer:
    __slots__ = ("__dict__", "__weakref__", "_decoder", "_plans", "_queue", "_slots", "link")

    def __init__(
        self,
        endpoint: Endpoint,
        link: Link,
        schema: Schema,
        pid: int,
        queue: deque[Call],
        on_close: Callable[[], object],
    ) -> None:
        self.endpoint = endpoint
        self.link = link
        self.decoupled = schema.decoupled
        # Its own, since whoever is lent one block can read the whole segment.
        self.heap = Heap(endpoint.memory.budget)
        self._decoder = Decoder(link, schema.inputs, model=True, read_only=schema.read_only)
        link.accepts_regions = True
        self._pid = pid
        self._queue = queue
        self._on_close = on_close
        self._plans: dict[int, Plan] = {}
        self._last_plan = 0
        self._slots: dict[int, Call] = {}
        self._urges_all = False

    def held_bytes(self) -> int:
        """Returns the size of the replies, sent or prepared, that the caller has not released."""
        link = self.link
        return max(self.heap.in_use, link.counters[link.row + ROW_LENT]) if link.error is None else 0

    def waits_for_share(self, call: Call) -> bool:
        """Reports whether a call must make no more outputs for now, given that the caller is over its share."""
        urged = self._urges_all or call._urged
        if call._streaming is Streaming.NOT_YET:
            return not urged
        unread = call._credit < WINDOW and call._streaming is Streaming.AFTER_LARGE
        # A caller that keeps all that it reads is waited for too, once it has the whole budget.
        return unread or (not urged and self.held_bytes() > self.heap.budget.limit)

    def others_wait(self) -> bool:
        """Reports whether another caller has a call in the queue."""
        return any(call._peer is not self for call in self._queue)

    def add_plan(self, plan: Plan) -> int:
        if len(self._plans) == _MAX_PLANS or self._last_plan == 0xFFFFFFFF:
            raise Error(Code.RESOURCE_EXHAUSTED, f"the link has used up its plans; the limit is {_MAX_PLANS} at once")
        self._last_plan += 1
        self._plans[self._last_plan] = plan
        return self._last_plan

    def receive(self, kind: int, flags: int, tensors: int, arg: int, ident: int, body: bytes) -> None:
        slot = ident & 0xFFFF
        if kind != CALL:
            self._control(kind, arg, ident)
            return
        decoder = self._decoder
        inputs, extensions, fault = decoder.decode(tensors, body)
        plan = self._plans.get(arg)
        if plan is None or slot >= MAX_CALLS or slot in self._slots:
            raise violation(
                f"call {ident:#x} takes a slot that is not free, or names plan {arg}, which is not prepared"
            )
        call = Call(self, ident, plan, inputs)
        if extensions:
            call._extensions = Extensions(extensions)
        if decoder.mappings:
            call._mappings, decoder.mappings = decoder.mappings, []
        if decoder.deferred:
            call._deferred, decoder.deferred = True, False
        if decoder.regions:
            call._regions, decoder.regions = decoder.regions, []
            fault = fault or call._lost_region()
        if flags & TIMED:
            call._timed = True
        self._slots[slot] = call
        counters = self.link.counters
        counters[IN_FLIGHT] += 1
        counters[self.link.row + ROW_IN_FLIGHT] = len(self._slots)
        if fault or inputs.keys() != plan.inputs:
            self.fail(
                call,
                invalid(fault or f"the call has the inputs {sorted(inputs)}, but its plan has {sorted(plan.inputs)}"),
            )
        else:
            self._queue.append(call)

    def _control(self, kind: int, arg: int, ident: int) -> None:
        if kind == FORGET:
            self._plans.pop(arg, None)
            return
        if kind == URGE and not ident:
            self._urges_all = True
            return
        if kind not in (CANCEL, CREDIT, URGE):
            raise violation(f"a backend sent a record of kind {kind}")
        call = self._slots.get(ident & 0xFFFF)
        if call is None or call._ident != ident:
            return  # it has crossed the final reply
        if kind == CANCEL:
            self._cancel(call, Error(Code.CANCELLED, "the caller cancelled the call"))
        elif kind == URGE:
            call._urged = True
        else:
            call._credit += arg
            self._resume(call)

    def post(self, call: Call, final: bool, size: int, send: Callable[[], None]) -> None:
        """Sends a reply of a stream in its turn, once there is credit for it. It does nothing after the call's end."""
        if call._outbox is None:
            call._outbox = deque()
        call._outbox.append((final, size, send))
        call._outbox_bytes += size
        call._note_response(size)
        self._resume(call)

    def _resume(self, call: Call) -> None:
        while call._outbox and (call._outbox[0][0] or call._credit or call._cause):
            final, size, send = call._outbox.popleft()
            call._outbox_bytes -= size
            try:
                if self._slots.get(call._ident & 0xFFFF) is not call:
                    continue
                if call._cause is not None and not final:
                    raise Error(call._cause.code, call._cause.message)
                send()
            except Error as error:
                self.fail(call, Error(error.code, error.message))
        if call._parked:
            call._parked = False
            self._queue.append(call)

    def _cancel(self, call: Call, cause: Error) -> None:
        """Drops a call that has not started. One that has is for the model's thread to end."""
        call._cause = cause
        if call._queued:
            self._queue.remove(call)
            self.fail(call, cause)
        self._resume(call)

    def finish(self, call: Call, flags: int, code: int, tensors: int, body: bytes) -> None:
        """Frees a call's slot, and sends its final reply."""
        link, counters = self.link, self.endpoint.counters.words
        del self._slots[call._ident & 0xFFFF]
        for reference in call._mappings:  # the caller may now rewrite a tensor that it retained
            if (mapping := reference()) is not None:
                mapping.detach()
        if call._regions and not code and (fault := call._lost_region()):
            counters[FAILED] += 1  # its tensors stay in the reply, since they are already lent
            flags, code, body = FINAL, number_of(invalid(fault)), body + encode_error(fault)
        link.send(REPLY, flags, code, call._ident, tensors, body)  # first: the caller is waiting
        call._regions = ()
        counters[IN_FLIGHT] -= 1
        counters[CALLS] += 1
        if link.error is None:
            counters[link.row + ROW_IN_FLIGHT] = len(self._slots)
            counters[link.row + ROW_CALLS] += 1

    def report(self, call: Call, error: Error) -> None:
        """Sends an error that does not end its stream. It needs credit, and a link with error responses."""
        self.link.send(REPLY, 0, number_of(error), call._ident, 0, encode_error(error.message))
        call._credit -= 1

    def fail(self, call: Call, error: Error) -> None:
        call._inputs = {}
        self.endpoint.counters.words[FAILED] += 1
        self.finish(call, FINAL, number_of(error), 0, encode_error(error.message))

    def closed(self, cause: Error) -> None:
        if cause.code != Code.UNAVAILABLE:
            log.warning("closed the link to the backend with pid %d: %s", self._pid, cause)
        for call in list(self._slots.values()):
            self._cancel(call, Error(Code.CANCELLED, f"lost the link to the backend (pid {self._pid}): {cause}"))
        self.heap.close()
        self._on_close()
