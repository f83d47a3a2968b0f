"""Waiting for calls in an asyncio event loop, which watches one descriptor for all of them."""

import itertools
import types
import weakref
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

from .. import _core
from .._base.imports import late

if TYPE_CHECKING:
    import asyncio


class _Watcher:
    """Only its loop refers to it, so its descriptor is closed with the loop."""

    def __init__(self, loop: "asyncio.AbstractEventLoop") -> None:
        self._loop = loop
        self._poller = _core.open_poller()
        self._tags = itertools.count()
        self._waiters: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self._poller.fileno(), self._collect)

    def _collect(self) -> None:
        for tag in self._poller.collect():
            self._wake(tag)

    def _wake(self, tag: int) -> None:
        waiter = self._waiters.get(tag)
        if waiter is not None and not waiter.done():
            waiter.set_result(None)

    async def wait(self, pending: _core.Pending, until: float | None) -> None:
        """Returns once the call may be ready, or at a time of the loop's."""
        tag = next(self._tags)
        timer = None if until is None else self._loop.call_at(until, self._wake, tag)
        try:
            waiter = self._waiters[tag] = self._loop.create_future()
            self._poller.watch(pending, tag)
            await waiter
        finally:
            self._waiters.pop(tag, None)
            if timer is not None:
                timer.cancel()


_watchers: weakref.WeakValueDictionary[int, _Watcher] = weakref.WeakValueDictionary()  # by their loops' ids


async def _sleep(pending: _core.Pending, seconds: float | None) -> None:
    loop = late("asyncio").get_running_loop()
    watcher = _watchers.get(id(loop))
    if watcher is None:
        watcher = _watchers[id(loop)] = _Watcher(loop)
    until = None if seconds is None else loop.time() + seconds
    while True:
        await watcher.wait(pending, until)
        if pending.ready() or (until is not None and loop.time() >= until):
            return


@types.coroutine
def arrival(pending: _core.Pending, seconds: float | None = None) -> Generator[Any, None, None]:
    """Waits until `pending.next` need not, or for so many seconds."""
    yield  # the loop's other tasks run while the model does, so a task that calls without pause starves none
    if not pending.ready():
        yield from _sleep(pending, seconds).__await__()
