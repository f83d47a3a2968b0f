"""What all links of a stub, or of a backend's handle, share: a lock, a budget, and waiting."""

import contextlib
import os
import select
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, cast

from . import _fork
from ._buffers import Buffer
from ._counters import Counters
from ._errors import Code, Error
from ._express import express
from ._garbage import Sweeper
from ._heap import Block
from ._link import TAIL, Feature, Handler, Link
from ._memory import Memory

WAIT_LIMIT = 30.0  # seconds to wait for a peer or for memory, given no deadline
_SPIN_NS = 200_000  # about what a sleep costs two Python ends
_SPIN_ROUND = range(16)
_MAX_SPIN_SKIPS = 128
_CHORE_SECONDS = 0.25
_TOO_DEEP = Error(Code.UNAVAILABLE, "reading it was interrupted by a RecursionError")


def _need_frames(count: int) -> None:
    """Raises RecursionError now, if it would come within that many calls."""
    if count:
        _need_frames(count - 1)


class Endpoint:
    """A waiting thread reads the links for all, first spinning and then asleep on their sockets.

    One lock guards the endpoint and all that belongs to it. Methods need it held, unless they
    say otherwise. A thread of its own does the chores when nobody waits.
    """

    __slots__ = ("__dict__", "__weakref__", "_deferred", "_links", "closed", "lock", "memory")

    def __init__(
        self, role: str, budget: int | None, chore: Callable[[], None] = lambda: None, features: Feature = Feature.NONE
    ) -> None:
        """`features` are those that its links offer."""
        _fork.check_usable()
        self._features = features
        self.lock = threading.Lock()
        try:
            self.counters = Counters()
            self._epoll = select.epoll()
            self.memory = Memory(self, role, budget)
            self._bell = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        except OSError as error:
            self.__dict__.clear()  # closes what was made, though the traceback lives on
            self.memory = cast(Memory, None)
            raise Error(Code.RESOURCE_EXHAUSTED, f"starting a {role}: {error}") from None
        self.closed = False
        self.links_ever = 0
        self.unattended = 0  # calls whose owners wait in an event loop, not here
        self._links: list[Link] = []  # replaced, never changed
        self._epoll.register(self._bell, select.EPOLLIN)
        self._changed = threading.Condition(self.lock)
        self._chores_due = threading.Condition(self.lock)
        self._deferred: deque[tuple[Callable[..., None], tuple[Any, ...]]] = deque()
        self._asleep = self._armed = self._disowned = False
        self._followers = self._misses = self._skips = 0
        self._chore = chore
        self._chore_thread = threading.Thread(target=self._do_chores, name="tensorduct chores", daemon=True)
        self._chore_thread.start()
        _fork.endpoints.add(self)

    @contextlib.contextmanager
    def offer(self, connection: socket.socket) -> Iterator[Link]:
        """Takes over a socket and sends a hello, for a block that accepts the link. Call it without the lock."""
        row = None
        try:
            with self.lock:
                row = self.counters.open_row()
            yield Link(connection, self.counters, row, self.later, self._features)
        except BaseException:
            connection.close()
            if row is not None:
                with self.lock:
                    self.counters.close_row(row)
            raise

    def add(self, link: Link, handler: Handler) -> None:
        link.handler = handler
        self.links_ever += 1
        self._links = [*self._links, link]
        if self.closed:
            self._remove(link, Error(Code.UNAVAILABLE, "it is closing"))
        else:
            self._epoll.register(link.socket, select.EPOLLIN)
        self.notify()

    def _remove(self, link: Link, cause: Error) -> None:
        _need_frames(30)  # half a removal would leave the model with no link, and none on its way
        self._links = [other for other in self._links if other is not link]
        if not self.closed:
            self._epoll.unregister(link.socket)
        link.close(cause)
        link.handler.closed(link.error or cause)
        link.end()
        self.counters.close_row(link.row_index)

    def close(self, cause: Error) -> None:
        """Ends every link. Call it once, without the lock."""
        with self.lock:
            self.poll()  # a release that has arrived saves abandoning its block
            self.closed = True
            for link in self._links:
                self._remove(link, cause)
            self.notify()
            self._chores_due.notify()
            while self._asleep:
                self._follow(None)
            self.settle()
            self._epoll.close()
            os.close(self._bell)
        self._chore_thread.join()

    def disown(self) -> None:
        """Needs no lock, which a thread that the child lacks may hold."""
        if not self.closed:
            self._epoll.close()
            os.close(self._bell)
        self.closed = self._disowned = True
        self.lock._at_fork_reinit()  # type: ignore[attr-defined]
        for link in self._links:
            link.disown()
        self._links = []

    # Finalizers.

    def later(self, function: Callable[..., None], *args: Any) -> None:
        """Runs a function under the lock, now or soon. A finalizer may call it at any point of any thread."""
        if not self._disowned:
            self._deferred.append((function, args))
            if self.lock.acquire(False):
                try:
                    self.settle()
                finally:
                    self.lock.release()

    def own(self, block: Block, size: int) -> Buffer:
        return Buffer(block.arena.segment, self, block, size)

    def take_back(self, token: Block, size: int, abandon: bool) -> None:
        self.later(self.memory.free, token, abandon)

    def settle(self) -> None:
        """Runs what finalizers have left."""
        while self._deferred:
            function, args = self._deferred.popleft()
            function(*args)

    # Waiting.

    def notify(self) -> None:
        """Makes every waiter look again."""
        self._changed.notify_all()
        if self._asleep:
            self.interrupt()

    def interrupt(self) -> None:
        """Wakes the sleeper. It needs no lock, so a signal handler may call it."""
        os.eventfd_write(self._bell, 1)

    def wait(self, ready: Callable[[], object], until: float | None = None, spin: bool = True) -> bool:
        """Reads the links until `ready()`, or returns False at the monotonic time `until`."""
        while True:
            if self._deferred:
                self.settle()
            if ready():
                return True
            left = None if until is None else until - time.monotonic()
            if left is not None and left <= 0:
                return False
            if self._asleep or self.closed:
                self._follow(left)
            elif not (spin and self._spin()):
                self._sleep(ready, left)

    def _follow(self, seconds: float | None) -> None:
        self._followers += 1
        try:
            self._changed.wait(None if seconds is None else min(seconds, threading.TIMEOUT_MAX))
        finally:
            self._followers -= 1

    def _spin(self) -> bool:
        """Reports whether records came. After each miss in a row it sits out twice as many waits."""
        if self._skips:
            self._skips -= 1
            return False
        if self._armed:
            self._armed = False
            for link in self._links:
                link.disarm()
        if arrived := express.spin(self, _SPIN_NS) if express else self._watch():
            self._misses = 0
            self._guard(arrived, arrived.drain)
            return True
        self._skips = min((1 << self._misses) // 4, _MAX_SPIN_SKIPS)
        self._misses += self._skips < _MAX_SPIN_SKIPS
        return False

    def _watch(self) -> Link | None:
        """Spins until a link has records."""
        give_up = time.monotonic_ns() + _SPIN_NS
        while time.monotonic_ns() < give_up:
            for link in self._links:
                words, read = link.peer_words, link.read
                for _ in _SPIN_ROUND:
                    if words[TAIL] != read:
                        return link
        return None

    def _sleep(self, ready: Callable[[], object], seconds: float | None) -> None:
        self._armed = True
        for link in self._links:
            link.arm()
        # Reading a record can take a wake off the socket, so only a look that finds nothing counts.
        if self.drain() or self._deferred or ready():
            return
        self._asleep = True
        self.lock.release()
        try:
            events = self._epoll.poll(-1 if seconds is None else min(seconds, 3600))
        finally:
            self.lock.acquire()
            self._asleep = False
            if self._followers:
                self._changed.notify_all()
        self._serve(events)

    def drain(self) -> bool:
        """Handles the records that have arrived, and reports whether there were any."""
        found = False
        for link in self._links:
            arrived = link.peer_words[TAIL] != link.read
            if arrived or link.backlog:
                self._guard(link, link.drain)
                found |= arrived
        return found

    def poll(self) -> None:
        """Handles records and deaths with no wait, unless a sleeper is watching for them."""
        if not (self._asleep or self.closed):
            self._serve(self._epoll.poll(0))
            self.drain()
        self.settle()

    def _serve(self, events: list[tuple[int, int]]) -> None:
        readable = dict(events)
        if self._bell in readable:
            os.eventfd_read(self._bell)
        for link in self._links:
            if link.socket.fileno() in readable:
                self._guard(link, link.serve_socket)

    def _guard(self, link: Link, read: Callable[[], None]) -> None:
        if link.error is _TOO_DEEP:
            return self._remove(link, _TOO_DEEP)
        try:
            read()
        except Error as error:
            self._remove(link, error.with_traceback(None))
        except RecursionError:  # with no room for a call, removal is left to the next reader, or to the chores
            link.error = _TOO_DEEP
            raise
        except BaseException as error:  # such as KeyboardInterrupt, in the middle of a record
            self._remove(link, Error(Code.UNAVAILABLE, f"reading it was interrupted by {error!r}"))
            if not isinstance(error, OSError):
                raise

    def attend(self) -> None:
        """Has the chores done now, and the links read for as long as calls are unattended."""
        self._chores_due.notify()

    def _do_chores(self) -> None:
        sweeper = Sweeper()
        with self.lock:
            while not self.closed:
                if self.unattended:
                    self.wait(lambda: self.closed or not self.unattended, time.monotonic() + _CHORE_SECONDS, spin=False)
                else:
                    self._chores_due.wait(_CHORE_SECONDS)
                self.poll()
                self.memory.budget.trim()
                for link in self._links:
                    self._guard(link, link.publish_oldest)
                    if link.backlog:  # nobody announces room in a socket
                        link.flush()
                self._chore()
                sweeper.sweep(self, self._links)
