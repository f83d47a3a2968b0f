"""Receiving a topic's messages."""

from typing import Literal, TypeAlias

from .. import _core
from .._base import settings
from .._base.errors import Code, Error, invalid
from .._base.settings import FOREVER, WAIT_SECONDS, Path
from .._calling.loops import retry
from .._calling.response import Response

WhenFull: TypeAlias = Literal["wait", "drop"]
_MOST_DEPTH = 1024


def subscribe(
    topic: str,
    *,
    depth: int = 16,
    when_full: WhenFull = "wait",
    socket: Path = None,
    wait: float | None = WAIT_SECONDS,
) -> "Subscriber":
    """Returns a subscriber, which gets every message that is sent from then on.

    `depth` is how many of a publisher's messages may be unread. Beyond that, "wait" holds the publisher back, and
    "drop" keeps the newest. `wait` is how many seconds to wait for the daemon and the topic's present publishers;
    None has no limit.
    """
    subscriber = Subscriber(topic, depth, when_full, socket, wait)
    try:
        subscriber._end.start(FOREVER)
    except BaseException:
        subscriber.close()
        raise
    return subscriber


async def asubscribe(
    topic: str,
    *,
    depth: int = 16,
    when_full: WhenFull = "wait",
    socket: Path = None,
    wait: float | None = WAIT_SECONDS,
) -> "Subscriber":
    """`subscribe` for asyncio."""
    subscriber = Subscriber(topic, depth, when_full, socket, wait)
    try:
        await retry(subscriber._end, subscriber._end.start)
    except BaseException:
        subscriber.close()
        raise
    return subscriber


class Subscriber:
    """An iterator of a topic's messages, for `for` and `async for`, which ends when the subscriber is closed.

    A message is a `Response`: read-only arrays by name, with `params`. Any threads may use a subscriber, and the
    tasks of one event loop. Each message goes to one of them.
    """

    def __init__(self, topic: str, depth: int, when_full: WhenFull, socket: Path, wait: float | None) -> None:
        """Use `subscribe`."""
        if depth not in range(1, _MOST_DEPTH + 1):
            raise invalid(f"depth must be an integer from 1 to {_MOST_DEPTH}, not {depth!r}")
        if when_full not in ("wait", "drop"):
            raise invalid(f"when_full must be 'wait' or 'drop', not {when_full!r}")
        self._topic = topic
        path, wait_ns = settings.socket_path(socket), settings.wait_ns(wait)
        self._end = _core.open_subscriber(topic, path, wait_ns, int(depth), when_full == "drop")

    @property
    def missed(self) -> int:
        """How many messages have been dropped."""
        return self._end.missed()

    def receive(self, timeout: float | None = None) -> Response:
        """Returns the next message. It waits for up to `timeout` seconds, also while the topic has no publisher."""
        message: Response | Literal[False] | None = self._end.next(settings.wait_ns(timeout, "timeout"))
        if message is None:
            raise Error(Code.FAILED_PRECONDITION, f"the subscriber to topic {self._topic!r} is closed")
        if message is False:
            raise Error(Code.DEADLINE_EXCEEDED, f"no message came on topic {self._topic!r} within {timeout} s")
        return message

    def __iter__(self) -> "Subscriber":
        return self

    def __next__(self) -> Response:
        message: Response | None = self._end.next(FOREVER)
        if message is None:
            raise StopIteration
        return message

    def __aiter__(self) -> "Subscriber":
        return self

    async def __anext__(self) -> Response:
        message: Response | None = await retry(self._end, self._end.next, gives_way=True)
        if message is None:
            raise StopAsyncIteration
        return message

    def close(self) -> None:
        """Drops the unread messages, and leaves the topic. Any thread may call it. Arrays stay valid."""
        self._end.close()

    def __enter__(self) -> "Subscriber":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> "Subscriber":
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()
