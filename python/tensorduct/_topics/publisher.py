"""Sending messages to a topic."""

import contextlib
import functools
import time
from collections.abc import Mapping, Sequence
from typing import Any

from .. import _core
from .._base import settings
from .._base.errors import Code, Error
from .._base.settings import FOREVER, WAIT_SECONDS, Param, Path
from .._calling.loops import retry
from .._values.datatypes import Array


def publish(
    topic: str, *, socket: Path = None, budget: int | str | None = None, wait: float | None = WAIT_SECONDS
) -> "Publisher":
    """Returns a publisher, once it is linked to the topic's present subscribers.

    `wait` is how many seconds to wait for the daemon and those subscribers, or for room in the budget; None has
    no limit. `budget` limits the shared memory that messages take, in bytes or as a size such as "512MiB".
    """
    publisher = Publisher(topic, socket, budget, wait)
    try:
        publisher._end.start(FOREVER)
    except BaseException:
        publisher.close()
        raise
    return publisher


async def apublish(
    topic: str, *, socket: Path = None, budget: int | str | None = None, wait: float | None = WAIT_SECONDS
) -> "Publisher":
    """`publish` for asyncio."""
    publisher = Publisher(topic, socket, budget, wait)
    try:
        await retry(publisher._end, publisher._end.start)
    except BaseException:
        publisher.close()
        raise
    return publisher


class Publisher:
    """One source of a topic's messages. Any threads may use it, and the tasks of one event loop."""

    def __init__(self, topic: str, socket: Path, budget: int | str | None, wait: float | None) -> None:
        """Use `publish`."""
        self._topic = topic
        arguments = settings.socket_path(socket), settings.budget_bytes(budget), settings.wait_ns(wait)
        self._end = _core.open_publisher(topic, *arguments)

    @property
    def subscribers(self) -> int:
        """How many subscribers a message would go to now."""
        with contextlib.suppress(Error):  # a publisher that is closed, or cannot start, still has a count
            self._end.start(FOREVER)  # only a forked child has yet to link to the subscribers
        return self._end.subscribers()

    def empty(self, shape: int | Sequence[int], dtype: Any) -> Array:
        """Returns an array in shared memory to fill in, which may hold old bytes. At the budget, it waits for room."""
        array: Array = self._end.empty(shape, dtype, FOREVER)
        return array

    async def aempty(self, shape: int | Sequence[int], dtype: Any) -> Array:
        """`empty` for asyncio."""
        array: Array = await retry(self._end, functools.partial(self._end.empty, shape, dtype))
        return array

    def send(
        self, tensors: Mapping[str, Any], *, params: Mapping[str, Param] | None = None, timeout: float | None = None
    ) -> None:
        """Gives a message to every subscriber, or with none, discards it.

        An array in shared memory goes by reference and is given away: do not write to it, or send it, again.
        Any other value is copied once. While a subscriber that waits is full, this waits for up to `timeout`
        seconds. A message that times out reaches nobody.
        """
        if timeout is None:
            self._end.prepare(tensors, params, FOREVER).send(FOREVER)
            return
        limit_ns, start = settings.wait_ns(timeout, "timeout"), time.monotonic_ns()
        draft = self._end.prepare(tensors, params, limit_ns)
        if not (draft and draft.send(max(limit_ns - (time.monotonic_ns() - start), 0))):
            raise self._timed_out(has_memory=bool(draft))

    async def asend(self, tensors: Mapping[str, Any], *, params: Mapping[str, Param] | None = None) -> None:
        """`send` for asyncio. If the task is cancelled, the message reaches nobody."""
        draft = await retry(self._end, functools.partial(self._end.prepare, tensors, params))
        await retry(self._end, draft.send, gives_way=True)

    def close(self) -> None:
        """Delivers what has been sent, and leaves the topic. Arrays stay valid."""
        self._end.close()

    def __enter__(self) -> "Publisher":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> "Publisher":
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def _timed_out(self, has_memory: bool) -> Error:
        obstacle = "a subscriber that waits is full" if has_memory else "the shared-memory budget has no room"
        return Error(Code.DEADLINE_EXCEEDED, f"sending to topic {self._topic!r} timed out: {obstacle}")
