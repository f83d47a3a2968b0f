"""Keeps a stub within the overdraft, by starting no call for a caller whose unreleased replies are over its share."""

import itertools
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from ._call import Call
from ._endpoint import WAIT_LIMIT, Endpoint
from ._errors import Code, Error
from ._memory import RECHECK_SECONDS, Stall

if TYPE_CHECKING:
    from ._peer import Peer


class Regulator:
    """Moves calls between a stub's queue and `held`. The serving thread uses it, with the endpoint's lock."""

    def __init__(self, endpoint: Endpoint, queue: deque[Call], batch_calls: int = 1) -> None:
        """`batch_calls` is the most calls that start together."""
        self._batch_calls = batch_calls
        self.held: list[Call] = []  # in order of arrival
        self._endpoint = endpoint
        self._memory = endpoint.memory
        self._queue = queue
        self._stalls: dict[Peer, Stall] = {}

    def await_calls(self, ready: Callable[[], object], until: float | None) -> None:
        """Waits for `ready()` or `until`, or less long. The calls that are then in the queue may start."""
        queue = self._queue
        if queue:
            self._endpoint.drain()  # for cancels, credit, and a fuller batch
        elif self.held:
            soon = time.monotonic() + RECHECK_SECONDS
            self._endpoint.wait(ready, soon if until is None else min(until, soon), spin=False)
        else:
            self._endpoint.wait(ready, until)
        if self.held or (queue and self._may_be_over_share()):
            self._sort()

    def _may_be_over_share(self) -> bool:
        """Looks at the callers whose calls could start next."""
        queue, trifle = self._queue, self._memory.trifle
        if len(queue) == 1 or self._batch_calls == 1:
            return queue[0]._peer.held_bytes() > trifle
        return any(call._peer.held_bytes() > trifle for call in itertools.islice(queue, self._batch_calls))

    def _sort(self) -> None:
        calls = [*self.held, *self._queue]
        over_share = {peer: self._memory.over_share(peer.held_bytes()) for peer in {call._peer for call in calls}}
        self._stalls = {peer: self._stalls.get(peer) or Stall() for peer, over in over_share.items() if over}
        if not (self.held or self._stalls):
            return
        self.held.clear()
        self._queue.clear()
        stalled = {peer for peer, stall in self._stalls.items() if stall.observe(peer.held_bytes()) >= WAIT_LIMIT}
        for call in calls:
            peer = call._peer
            waits = over_share[peer] and call._cause is None and peer.waits_for_share(call)
            if waits:
                call._cause = self._why_give_up(call, peer in stalled)
                waits = call._cause is None
            started = call._stream is not None
            call._queued = not (waits or started or call._cause)
            if waits:
                self.held.append(call)
            elif call._cause is not None and not started:
                peer.fail(call, call._cause)
            else:
                deque.append(self._queue, call)  # it was admitted to the queue before

    def _why_give_up(self, call: Call, stalled: bool) -> Error | None:
        """A held call fails at its deadline or, if it has none, once its caller has long released nothing."""
        deadline = call.deadline
        if not (stalled if deadline is None else time.time() >= deadline):
            return None
        error = self._memory.no_room("more replies to this caller")
        return error if deadline is None else Error(Code.DEADLINE_EXCEEDED, error.message)
