"""Allocation within an endpoint's budget. docs/guarantees.md explains the rules.

When the budget is used up, work that is entering waits for room, and a running call overdraws.
"""

import contextlib
import math
import os
import time
import weakref
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ._budget import VARIABLE, default_budget, overdraft_for
from ._buffers import Buffer
from ._counters import IN_FLIGHT
from ._errors import Code, Error, WouldBlock
from ._heap import Block, Budget, Heap
from ._ledger import process_ledger

if TYPE_CHECKING:
    from ._endpoint import Endpoint

SMALL_BYTES = 64 << 10  # up to which a tensor, or all that a peer holds, never makes anyone wait
RECHECK_SECONDS = 0.01  # for changes that nobody announces: in another process's memory, or in whose turn it is
_SHARES = 4  # how many holders could each take their whole share of what the overdraft has left
_GRACE_SECONDS = 1.0  # for other processes to give back warm blocks and garbage, once the overdraft is used up
_FIRST_PERIOD = 0.1


@dataclass(eq=False)
class _Waiter:
    size: int
    since: float
    lapses: float = math.inf  # for an event loop, which comes back or gives up without a word


class Stall:
    """Measures for how long a holder has given nothing back."""

    def __init__(self) -> None:
        self._held = math.inf
        self._since = 0.0

    def observe(self, held: int) -> float:
        """Takes the bytes that the holder has now, and returns the seconds since those last fell."""
        now = time.monotonic()
        if held < self._held:
            self._since = now
        self._held = held
        return now - self._since


class Memory:
    """The endpoint's lock guards it."""

    __slots__ = (
        "_endpoint", "_first_refusal", "_last_refusal", "_serves", "_setting", "_waiters", "budget", "nested", "trifle",
    )  # fmt: skip

    def __init__(self, endpoint: "Endpoint", role: str, limit: int | None) -> None:
        ledger = process_ledger() if limit is None else None
        limit = default_budget() if limit is None else limit
        overdraft = overdraft_for(limit) if ledger is None or ledger.overdraft is None else ledger.overdraft
        self.budget = Budget(limit, endpoint.counters.words, ledger, overdraft)
        self._serves = role == "stub"
        # In a process that a daemon has started to serve a model, every call is part of a running call.
        self.nested = not self._serves and ledger is not None
        # No holder of up to this many bytes is over its share, as far as this endpoint knows.
        self.trifle = max(overdraft // _SHARES, SMALL_BYTES)
        self._endpoint: Endpoint = weakref.proxy(endpoint)  # a cycle would keep its descriptors open
        self._setting = (
            "the daemon's --budget" if ledger else f"{VARIABLE} in the {role}'s environment, or its budget argument"
        )
        self._waiters: list[_Waiter] = []
        self._first_refusal = self._last_refusal = -math.inf  # of the overdraft, since it last had room

    def over_share(self, held: int) -> bool:
        """Reports whether a holder of so many bytes must get no more for now.

        That is so only while the budget is overdrawn, and the deeper the overdraft, the smaller each share.
        """
        if held <= self.trifle:
            return False
        balance, overdraft = self.budget.balance(), self.budget.overdraft
        self.trifle = SMALL_BYTES if balance < 0 else max(overdraft // _SHARES, SMALL_BYTES)
        return balance < 0 and held > (overdraft + balance) // _SHARES

    def alloc(
        self, heap: Heap, size: int, until: float | None, holding: int = 0, overdraws: bool = False
    ) -> tuple[Buffer, int]:
        """Returns a buffer and its offset. Call it without the lock.

        No wait for room lasts beyond `until`; if that is None, it raises `WouldBlock` in place of waiting.
        `holding` is what the caller has allocated for the same message. With `overdraws`, work that is
        entering waits only for room in the overdraft.
        """
        with self._endpoint.lock:
            return self.alloc_locked(heap, size, until, holding, overdraws)

    def alloc_locked(
        self, heap: Heap, size: int, until: float | None, holding: int, overdraws: bool = False
    ) -> tuple[Buffer, int]:
        budget, running = self.budget, self._serves or self.nested
        allowance = budget.overdraft if running or overdraws else 0
        if size > budget.limit or size + holding > budget.limit + allowance:
            rest = f", after {holding} for the same call," if holding else ""
            raise Error(
                Code.RESOURCE_EXHAUSTED,
                f"its {size} bytes{rest} can never fit the shared-memory budget "
                f"of {budget.limit}; raise {self._setting}",
            )
        block: Block | None
        if running:
            block = self._try(heap, size, 0) or self._overdraw(heap, size, until, holding)
        elif until is None:
            block = self._try_or_line_up(heap, size, holding, allowance)
        else:
            block = self._try_in_turn(heap, size, holding, allowance, None)
            block = block or self._await_room(heap, size, holding, allowance, until)
        return self._endpoint.own(block, size), block.offset

    def _try(self, heap: Heap, size: int, allowance: int) -> Block | None:
        if self._endpoint.closed or heap.closed:
            raise Error(Code.FAILED_PRECONDITION, "the model handle or the link is closed")
        self._endpoint.settle()
        try:
            return heap.alloc(size, allowance)
        except OSError as error:
            raise Error(Code.RESOURCE_EXHAUSTED, f"making a segment: {error}") from None

    # A running call.

    def _overdraw(self, heap: Heap, size: int, until: float | None, holding: int) -> Block:
        self.trifle = SMALL_BYTES
        while self.nested and not holding and self._calls_over_share() and (until is None or time.monotonic() < until):
            self._pause(size, until)
        block = self._try(heap, size, self.budget.overdraft)
        if block is None:
            with self._waiting(_Waiter(size, time.monotonic())):
                while block is None:
                    if not self._in_grace() or (until is not None and time.monotonic() >= until):
                        raise self.no_room(f"its {size} bytes")
                    self._pause(size, until)
                    block = self._try(heap, size, self.budget.overdraft)
        self._last_refusal = -math.inf
        return block

    def _calls_over_share(self) -> bool:
        """A model that starts many calls at once waits for its own, which no stub holds back."""
        counters = self._endpoint.counters
        return counters.words[IN_FLIGHT] > 0 and self.over_share(sum(lent for _, lent in counters.lent()))

    def _in_grace(self) -> bool:
        """Takes note of a refusal, and reports whether the overdraft has been used up only briefly."""
        now = time.monotonic()
        if now - self._last_refusal > _GRACE_SECONDS:
            self._first_refusal = now
        self._last_refusal = now
        return now - self._first_refusal < _GRACE_SECONDS

    # Work that is entering.

    def _try_in_turn(self, heap: Heap, size: int, holding: int, allowance: int, waiter: _Waiter | None) -> Block | None:
        # A caller that holds memory must go on, to free it.
        reserved = self._reserved(waiter) if self._waiters and not holding else 0
        return self._try(heap, size, allowance - reserved)

    def _reserved(self, waiter: _Waiter | None) -> int:
        """Returns the room that is kept for the longest waiter, so that small arrays cannot starve it.

        What it waits for may itself need a small array first, so room is kept only in every other of
        a series of periods that double.
        """
        now = time.monotonic()
        self._waiters = [other for other in self._waiters if other.lapses > now]
        first = self._waiters[0] if self._waiters else None
        if first is None or first is waiter or int((now - first.since) / _FIRST_PERIOD).bit_length() % 2:
            return 0
        return first.size

    def _try_or_line_up(self, heap: Heap, size: int, holding: int, allowance: int) -> Block:
        """Holds a place in the line, by size, for a caller that will try again soon."""
        waiter = next((other for other in self._waiters if other.size == size and other.lapses < math.inf), None)
        if waiter is not None:
            waiter.lapses = time.monotonic() + _FIRST_PERIOD
        block = self._try_in_turn(heap, size, holding, allowance, waiter)
        if block is None and waiter is None:
            self._waiters.append(_Waiter(size, time.monotonic(), lapses=time.monotonic() + _FIRST_PERIOD))
        if block is None:
            raise WouldBlock(self.no_room(f"its {size} bytes"))
        self._waiters = [other for other in self._waiters if other is not waiter]
        return block

    def _await_room(self, heap: Heap, size: int, holding: int, allowance: int, until: float) -> Block:
        waiter = _Waiter(size, time.monotonic())
        with self._waiting(waiter):
            while time.monotonic() < until:
                self._pause(size, until)
                block = self._try_in_turn(heap, size, holding, allowance, waiter)
                if block is not None:
                    return block
        raise self.no_room(f"its {size} bytes")

    # Both.

    @contextlib.contextmanager
    def _waiting(self, waiter: _Waiter) -> Iterator[None]:
        ledger = self.budget.ledger
        self._waiters.append(waiter)
        if ledger:
            ledger.count_waiter(1)
        try:
            yield
        finally:
            self._waiters.remove(waiter)
            if ledger:
                ledger.count_waiter(-1)

    def _pause(self, size: int, until: float | None) -> None:
        """Returns once there may be more room."""
        if until is None:
            raise WouldBlock(self.no_room(f"its {size} bytes"))
        in_use = self.budget.in_use
        self._endpoint.wait(lambda: self.budget.in_use < in_use, min(until, time.monotonic() + RECHECK_SECONDS))

    def no_room(self, what: str) -> Error:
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
            f"no room for {what}: arrays that are still referenced hold {held.total()} "
            f"of the shared-memory budget of {budget.limit} ({holders}); raise {self._setting}",
        )

    def wanted(self) -> bool:
        """Reports whether someone, here or in another process, is known to be short of memory."""
        budget = self.budget
        return bool(self._waiters) or budget.in_use >= budget.limit or bool(budget.ledger and budget.ledger.wanted())

    def free(self, block: Block, abandon: bool) -> None:
        block.heap.free(block, abandon)
        if self._waiters:
            self._endpoint.notify()
