"""Waiting for calls and topics in an asyncio event loop, which watches one descriptor for all of them."""

import types
import weakref
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, TypeAlias

from .. import _core
from .._base.imports import late

if TYPE_CHECKING:
    import asyncio

_Watched: TypeAlias = _core.Pending | _core.Publisher | _core.Subscriber


class _Watcher:
    """Only its loop refers to it, so its descriptor is closed with the loop."""

    def __init__(self, loop: "asyncio.AbstractEventLoop") -> None:
        self._loop = loop
        self._poller = _core.open_poller()
        self._waiters: dict[int, list[asyncio.Future[None]]] = {}  # by the ids of what they wait for
        loop.add_reader(self._poller.fileno(), self._collect)

    def _collect(self) -> None:
        for tag in self._poller.collect():
            for waiter in self._waiters.get(tag, ()):
                _wake(waiter)

    async def wait(self, watched: _Watched, until: float | None = None) -> None:
        """Returns once something may be ready, or at a time of the loop's."""
        tag, waiter = id(watched), self._loop.create_future()
        timer = None if until is None else self._loop.call_at(until, _wake, waiter)
        waiters = self._waiters.setdefault(tag, [])
        waiters.append(waiter)
        try:
            self._poller.watch(watched, tag)
            await waiter
        finally:
            waiters.remove(waiter)
            if not waiters:
                del self._waiters[tag]
            if timer is not None:
                timer.cancel()


def _wake(waiter: "asyncio.Future[None]") -> None:
    if not waiter.done():
        waiter.set_result(None)


_watchers: weakref.WeakValueDictionary[int, _Watcher] = weakref.WeakValueDictionary()  # by their loops' ids


def _watcher() -> _Watcher:
    loop = late("asyncio").get_running_loop()
    watcher = _watchers.get(id(loop))
    if watcher is None:
        watcher = _watchers[id(loop)] = _Watcher(loop)
    return watcher


async def _sleep(pending: _core.Pending, seconds: float | None) -> None:
    watcher, loop = _watcher(), late("asyncio").get_running_loop()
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


@types.coroutine
def retry(watched: _Watched, attempt: Callable[[int], Any], gives_way: bool = False) -> Generator[Any, None, Any]:
    """Returns the first result other than False of `attempt(0)`, and sleeps between attempts.

    With `gives_way`, the loop's other tasks run first, so that a task that never has to wait starves none.
    """
    if gives_way:
        yield
    result = attempt(0)
    while result is False:
        yield from _watcher().wait(watched).__await__()
        result = attempt(0)
    return result
