"""Allocation within an endpoint's budget, and waiting for room."""

import math
import os
import time
import weakref
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ._budget import VARIABLE, default_budget
from ._buffers import Buffer
from ._errors import Code, Error, WouldBlock
from ._heap import Block, Budget, Heap
from ._ledger import process_ledger

if TYPE_CHECKING:
    from ._endpoint import Endpoint

_RECHECK_SECONDS = 0.02  # for changes that nobody announces: in another process's memory, or in whose turn it is
_FIRST_PERIOD = 0.1
_SHARE_SECONDS = 1.0  # that a peer which releases nothing may keep the model's thread from other peers


@dataclass(eq=False)
class _Waiter:
    size: int
    since: float
    at_share: bool = False  # only its own heap's blocks are in its way
    lapses: float = math.inf  # for an event loop, which comes back or gives up without a word


class Memory:
    """The endpoint's lock guards it."""

    __slots__ = ("_endpoint", "_setting", "_waiters", "budget")

    def __init__(self, endpoint: "Endpoint", role: str, limit: int | None) -> None:
        ledger = process_ledger() if limit is None else None
        self.budget = Budget(default_budget() if limit is None else limit, endpoint.counters.words, ledger)
        self._endpoint: Endpoint = weakref.proxy(endpoint)  # a cycle would keep its descriptors open
        self._setting = (
            "the daemon's --budget" if ledger else f"{VARIABLE} in the {role}'s environment, or its budget argument"
        )
        self._waiters: list[_Waiter] = []

    def alloc(self, heap: Heap, size: int, until: float | None, holding: int = 0) -> tuple[Buffer, int]:
        """Returns a buffer and its offset. Call it without the lock.

        It waits for room up to `until`; if that is None, it raises `WouldBlock` instead.
        `holding` is what the caller has allocated for the same message.
        """
        with self._endpoint.lock:
            if size + holding > self.budget.limit:
                rest = f", after {holding} for the same call," if holding else ""
                raise Error(
                    Code.RESOURCE_EXHAUSTED,
                    f"its {size} bytes{rest} can never fit the shared-memory budget "
                    f"of {self.budget.limit}; raise {self._setting}",
                )
            if until is None:
                block = self._try_or_line_up(heap, size, holding)
            else:
                block = self._try(heap, size, holding, None) or self._await_room(heap, size, holding, until)
            return self._endpoint.own(block, size), block.offset

    def _try(self, heap: Heap, size: int, holding: int, waiter: _Waiter | None) -> Block | None:
        if self._endpoint.closed or heap.closed:
            raise Error(Code.FAILED_PRECONDITION, "the model handle or the link is closed")
        self._endpoint.settle()
        try:
            # One that holds memory must go on, to free it.
            return heap.alloc(size, holding, self._reserved(waiter) if self._waiters and not holding else 0)
        except OSError as error:
            raise Error(Code.RESOURCE_EXHAUSTED, f"making a segment: {error}") from None

    def _reserved(self, waiter: _Waiter | None) -> int:
        """Returns the room that is kept for the longest waiter, so that small arrays cannot starve it.

        What it waits for may itself need a small array first, so room is kept only in every other of
        a series of periods that double.
        """
        now = time.monotonic()
        self._waiters = [other for other in self._waiters if other.lapses > now]
        first = next((other for other in self._waiters if other is waiter or not other.at_share), waiter)
        if first is None or first is waiter or int((now - first.since) / _FIRST_PERIOD).bit_length() % 2:
            return 0
        return first.size

    def _try_or_line_up(self, heap: Heap, size: int, holding: int) -> Block:
        """Holds a place in the line, by size, for a caller that will try again soon."""
        waiter = next((other for other in self._waiters if other.size == size and other.lapses < math.inf), None)
        if waiter is not None:
            waiter.lapses = time.monotonic() + _FIRST_PERIOD
        block = self._try(heap, size, holding, waiter)
        if block is None and waiter is None:
            self._waiters.append(_Waiter(size, time.monotonic(), lapses=time.monotonic() + _FIRST_PERIOD))
        if block is None:
            raise WouldBlock(self._full(size))
        self._waiters = [other for other in self._waiters if other is not waiter]
        return block

    def _await_room(self, heap: Heap, size: int, holding: int, until: float) -> Block:
        waiter, budget = _Waiter(size, time.monotonic()), self.budget
        self._waiters.append(waiter)
        if budget.ledger:
            budget.ledger.count_waiter(1)
        try:
            while time.monotonic() < until:
                waiter.at_share = heap.over_share(size, holding)
                if waiter.at_share and heap.rivals:
                    heap.stuck_since = heap.stuck_since or time.monotonic()
                    if time.monotonic() - heap.stuck_since > _SHARE_SECONDS and heap.rivals(heap):
                        break
                self._sleep(min(until, time.monotonic() + _RECHECK_SECONDS))
                if block := self._try(heap, size, holding, waiter):
                    return block
            raise self._full(size)
        finally:
            self._waiters.remove(waiter)
            if budget.ledger:
                budget.ledger.count_waiter(-1)

    def _sleep(self, until: float) -> None:
        in_use = self.budget.in_use
        self._endpoint.wait(lambda: self.budget.in_use < in_use, until)

    def _full(self, size: int) -> Error:
        budget = self.budget
        held = Counter({pid: held for pid, held, _ in budget.ledger.others()} if budget.ledger else {})
        here = budget.in_use
        for pid, lent in self._endpoint.counters.lent():
            held[pid] += min(lent, here)  # it may have been another's to begin with
            here -= min(lent, here)
        held[os.getpid()] += here
        holders = ", ".join(f"pid {pid} has {count}" for pid, count in held.most_common(4) if count)
        return Error(
            Code.RESOURCE_EXHAUSTED,
            f"no room for its {size} bytes: arrays that are still referenced hold {budget.in_use} "
            f"of the shared-memory budget of {budget.limit} ({holders}); raise {self._setting}",
        )

    def free(self, block: Block, abandon: bool) -> None:
        block.heap.free(block, abandon)
        if self._waiters:
            self._endpoint.notify()
