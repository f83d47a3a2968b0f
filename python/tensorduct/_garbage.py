"""Frees shared memory that only garbage holds.

An array in a reference cycle, such as a kept exception's traceback, lasts until Python's collector runs. The
collector counts objects and not bytes, so a few large tensors can fill a budget long before then.
"""

import gc
import time
from typing import TYPE_CHECKING

from ._counters import ROW_BORROWED, ROW_CALLS, ROW_IN_FLIGHT
from ._link import Link
from ._memory import SMALL_BYTES

if TYPE_CHECKING:
    from ._endpoint import Endpoint

# After a collection, the process rests for so many times as long as the collection took.
_REST_AFTER_GAIN, _REST_IN_VAIN = 3, 20
_rest_until = 0.0


class Sweeper:
    """Decides when an endpoint's chores run the collector. The endpoint's lock guards it."""

    def __init__(self) -> None:
        # By link: its calls at the last look, and the least that it has had borrowed since the last collection.
        self._seen: dict[Link, tuple[int, int]] = {}

    def sweep(self, endpoint: "Endpoint", links: list[Link]) -> None:
        """May unlock the endpoint for a while."""
        global _rest_until
        self._seen = {link: seen for link, seen in self._seen.items() if link.error is None}
        piled_up = [link for link in links if self._piles_up(link)]
        before = _pinned(endpoint, links)
        if before <= SMALL_BYTES or time.monotonic() < _rest_until or not (piled_up or endpoint.memory.wanted()):
            return
        start = time.monotonic()
        endpoint.lock.release()  # the finalizers of a model's objects may call us
        try:
            gc.collect()
        finally:
            endpoint.lock.acquire()
        endpoint.settle()
        took = time.monotonic() - start
        rest = _REST_AFTER_GAIN if _pinned(endpoint, links) < before else _REST_IN_VAIN
        _rest_until = time.monotonic() + rest * took
        for link in links:
            if link.error is None:
                self._seen[link] = link.counters[link.row + ROW_CALLS], link.counters[link.row + ROW_BORROWED]

    def _piles_up(self, link: Link) -> bool:
        """A peer with a budget of its own cannot say that it waits. It falls silent, having lent more than before."""
        if link.error is not None:
            return False
        calls, borrowed = link.counters[link.row + ROW_CALLS], link.counters[link.row + ROW_BORROWED]
        last_calls, least = self._seen.get(link, (0, 0))
        self._seen[link] = calls, min(least, borrowed)
        silent = calls == last_calls and not link.counters[link.row + ROW_IN_FLIGHT]
        return link.accepts_regions and silent and borrowed > least + SMALL_BYTES


def _pinned(endpoint: "Endpoint", links: list[Link]) -> int:
    """Returns the bytes of shared memory that the endpoint has borrowed or allocated."""
    borrowed = sum(link.counters[link.row + ROW_BORROWED] for link in links if link.error is None)
    return borrowed + endpoint.memory.budget.in_use
