"""The limit that a daemon and the stubs that it has started keep to together (docs/format.md)."""

import fcntl
import functools
import itertools
import os
import struct
import threading
import time
from collections.abc import Iterator

from ._errors import Code, Error

VARIABLE = "TENSORDUCT_LEDGER"
_PATH = os.environ.get(VARIABLE)  # now, since a model may change its environment
_ENTRY = struct.Struct("<QQ")
_LOCK = struct.Struct("hhqqi4x")  # struct flock
_READING_SECONDS = 0.002  # for which a reading serves those who only ask


class Ledger:
    """This process's entry. Any thread may use it."""

    def __init__(self, path: str) -> None:
        self._fd = os.open(path, os.O_RDWR)
        limit, budget = _ENTRY.unpack(os.pread(self._fd, _ENTRY.size, 0))
        self._budget: int = budget or limit
        self.overdraft: int | None = limit - budget if budget else None  # None if the daemon states none
        self._lock = threading.RLock()  # a finalizer may free a block of another endpoint
        self._held = self._waiters = self._others_held = 0
        self._read_at = 0.0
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

    def _read(self) -> bool:
        """Brings the other processes' total up to date, and reports whether any of them waits."""
        others = list(self.others())
        self._others_held = sum(held for _, held, _ in others)
        self._read_at = time.monotonic()
        return any(waiting for _, _, waiting in others)

    def balance(self) -> int:
        """Returns the bytes that are left below the budget, which are negative while the budget is overdrawn."""
        if time.monotonic() - self._read_at > _READING_SECONDS:
            self._read()
        return self._budget - self._held - self._others_held

    def claim(self, size: int, allowance: int) -> bool:
        """Takes bytes, unless the total would pass the budget by more than `allowance`."""
        with self._lock:
            self._held += size
            self._publish()  # before reading, so that two claims cannot both miss the other
            self._read()
            if self._held + self._others_held <= self._budget + allowance:
                return True
            self.give_back(size)
            return False

    def give_back(self, size: int) -> None:
        with self._lock:
            self._held -= size
            self._publish()

    def count_waiter(self, delta: int) -> None:
        with self._lock:
            self._waiters += delta
            self._publish()

    def wanted(self) -> bool:
        """Reports whether idle memory is in the way: a process waits, or the budget is used up."""
        return self._read() or self._waiters > 0 or self.balance() <= 0


@functools.cache
def process_ledger() -> Ledger | None:
    """Returns None unless a daemon has started this process."""
    try:
        return Ledger(_PATH) if _PATH else None
    except OSError as error:
        raise Error(Code.FAILED_PRECONDITION, f"{VARIABLE}: {error}") from None
