"""The limit that a daemon and the stubs that it has started keep to together (docs/format.md)."""

import fcntl
import functools
import itertools
import os
import struct
import threading
from collections.abc import Iterator

from ._errors import Code, Error

VARIABLE = "TENSORDUCT_LEDGER"
_ENTRY = struct.Struct("<QQ")
_LOCK = struct.Struct("hhqqi4x")  # struct flock


class Ledger:
    """This process's entry. Any thread may use it."""

    def __init__(self, path: str) -> None:
        self._fd = os.open(path, os.O_RDWR)
        self._limit, _ = _ENTRY.unpack(os.pread(self._fd, _ENTRY.size, 0))
        self._lock = threading.RLock()  # a finalizer may free a block of another endpoint
        self._held = self._waiters = 0
        for self._offset in itertools.count(_ENTRY.size, _ENTRY.size):
            try:
                fcntl.lockf(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB, _ENTRY.size, self._offset)
                break
            except (BlockingIOError, PermissionError):
                continue
        self._publish()

    def _publish(self) -> None:
        os.pwrite(self._fd, _ENTRY.pack(self._held, self._waiters > 0), self._offset)

    def others(self) -> Iterator[tuple[int, int, bool]]:
        """Yields the pid of each other live process, the bytes that it holds, and whether it waits for more."""
        entries = os.pread(self._fd, os.fstat(self._fd).st_size, 0)
        for offset in range(_ENTRY.size, len(entries), _ENTRY.size):
            held, waiting = _ENTRY.unpack_from(entries, offset)
            if held or waiting:
                owner = fcntl.fcntl(self._fd, fcntl.F_GETLK, _LOCK.pack(fcntl.F_WRLCK, 0, offset, _ENTRY.size, 0))
                kind, _, _, _, pid = _LOCK.unpack(owner)
                if kind != fcntl.F_UNLCK:
                    yield pid, held, bool(waiting)

    def claim(self, size: int, has_others: bool = False) -> bool:
        """Takes bytes if the limit allows, or gives them back if `size` is negative.

        The last quarter is not for a heap that has other blocks out: a pipeline's later steps need it.
        """
        limit = self._limit - has_others * (self._limit // 4)
        with self._lock:
            self._held += size
            self._publish()  # before reading, so that two claims cannot both miss the other
            if size < 0 or self._held + sum(held for _, held, _ in self.others()) <= limit:
                return True
            self.claim(-size)
            return False

    def count_waiter(self, delta: int) -> None:
        with self._lock:
            self._waiters += delta
            self._publish()

    def wanted(self) -> bool:
        return self._waiters > 0 or any(waiting for _, _, waiting in self.others())


@functools.cache
def process_ledger() -> Ledger | None:
    try:
        return Ledger(path) if (path := os.environ.get(VARIABLE)) else None
    except OSError as error:
        raise Error(Code.FAILED_PRECONDITION, f"{VARIABLE}: {error}") from None
