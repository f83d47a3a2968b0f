"""Blocks of shared memory within a budget. The endpoint's lock guards all of it."""

import mmap
import time
from collections import defaultdict
from collections.abc import Callable

from ._counters import MEMORY
from ._ledger import Ledger
from ._shm import Segment, Words

_ARENA_BYTES = 128 << 20  # untouched pages are free, and each segment costs descriptors
_IDLE_SECONDS = 4.0  # that a freed block stays warm


class Budget:
    """Limits the blocks in use, plus the warm free ones, of an endpoint's heaps."""

    __slots__ = ("_counters", "heaps", "held", "in_use", "ledger", "limit", "overdraft")

    def __init__(self, limit: int, counters: Words, ledger: Ledger | None = None, overdraft: int = 0) -> None:
        self.ledger = ledger
        self.limit = _round_up(limit, mmap.PAGESIZE)
        self.overdraft = _round_up(overdraft, mmap.PAGESIZE)
        self.in_use = 0
        self.held = 0
        self.heaps: set[Heap] = set()
        self._counters = counters

    def hold(self, delta: int) -> None:
        self.held += delta
        self._counters[MEMORY] = self.held
        if self.ledger and delta < 0:
            self.ledger.give_back(-delta)

    def balance(self) -> int:
        """Returns the bytes left below the limit, or the ledger's budget. They are negative in an overdraft."""
        balance = self.limit - self.in_use
        return min(balance, self.ledger.balance() + self.held - self.in_use) if self.ledger else balance

    def trim(self) -> None:
        """Gives idle memory back to the kernel."""
        wanted = self.ledger and self.held > self.in_use and self.ledger.wanted()
        stale = time.monotonic() - (0 if wanted else _IDLE_SECONDS)
        for heap in self.heaps:
            heap.discard_warm(lambda block: block.freed_at < stale)

    def make_room(self, size: int, allowance: int) -> bool:
        """Reports whether the processes that share a ledger have room too. If so, it is claimed."""
        limit = self.limit + max(allowance, 0)
        if self.held + size > limit:
            for heap in self.heaps:
                heap.discard_warm(lambda _: self.held + size > limit)
        if self.ledger is None or self.ledger.claim(size, allowance):
            return True
        for heap in self.heaps:
            heap.discard_warm(lambda _: True)
        return self.ledger.claim(size, allowance)


class _Arena:
    __slots__ = ("blocks", "cold", "end", "retired", "segment")

    def __init__(self, size: int) -> None:
        self.segment = Segment.create(mmap.PAGESIZE + size, peers_write=True)
        self.end = mmap.PAGESIZE  # of what was ever allocated
        self.cold: defaultdict[int, list[int]] = defaultdict(list)  # offsets with no pages behind them, by size
        self.blocks = 0
        self.retired = False

    def take(self, size: int) -> int | None:
        if self.cold.get(size):
            return self.cold[size].pop()
        if self.end + size > self.segment.size:
            return None
        self.end += size
        return self.end - size


class Block:
    __slots__ = ("arena", "freed_at", "heap", "offset", "size")

    def __init__(self, heap: "Heap", arena: _Arena, offset: int, size: int) -> None:
        self.heap = heap
        self.arena = arena
        self.offset = offset
        self.size = size
        self.freed_at = 0.0


class Heap:
    """Allocates page-aligned blocks, and prefers warm ones."""

    __slots__ = ("_arenas", "_warm", "budget", "closed", "in_use")

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.in_use = 0
        self.closed = False
        self._arenas: list[_Arena] = []  # that take allocations
        self._warm: defaultdict[int, list[Block]] = defaultdict(list)
        budget.heaps.add(self)

    def alloc(self, size: int, allowance: int = 0) -> Block | None:
        """Returns None if the budget has no room now. `allowance` is added to its limit, and may be negative."""
        budget = self.budget
        size = size + mmap.PAGESIZE - 1 & -mmap.PAGESIZE
        if budget.in_use + size > budget.limit + allowance:
            return None
        # Eight sizes in each doubling let a block serve its neighbours, while there is room to waste.
        rounded = -(-size & -(1 << size.bit_length() - 4))
        if 2 * (budget.in_use + 2 * rounded) <= budget.limit:
            size = rounded
        if warm := self._warm.get(size):
            block = warm.pop()
        elif budget.make_room(size, allowance):
            block = self._carve(size)
        else:
            return None
        budget.in_use += size
        self.in_use += size
        return block

    def _carve(self, size: int) -> Block:
        self.budget.hold(size)
        for arena in self._arenas:
            if (offset := arena.take(size)) is not None:
                break
        else:
            try:
                arena = _Arena(max(size, _ARENA_BYTES, _round_up(self.budget.held // 2, mmap.PAGESIZE)))
            except BaseException:
                self.budget.hold(-size)
                raise
            self._arenas.append(arena)
            offset, arena.end = arena.end, arena.end + size
        arena.blocks += 1
        return Block(self, arena, offset, size)

    def free(self, block: Block, abandon: bool) -> None:
        """With `abandon`, someone out of reach may still use the block: it is never reused or discarded."""
        self.budget.in_use -= block.size
        self.in_use -= block.size
        if abandon:
            self._retire(block.arena)
            self._forget(block)
        elif block.arena.retired:
            self._discard(block)
        else:
            block.freed_at = time.monotonic()
            self._warm[block.size].append(block)

    def close(self) -> None:
        """Gives back the free memory. Blocks in use stay valid."""
        self.closed = True
        self.budget.heaps.discard(self)
        for arena in list(self._arenas):
            self._retire(arena)

    def discard_warm(self, match: Callable[[Block], bool]) -> None:
        for size, blocks in list(self._warm.items()):
            del self._warm[size]
            for block in blocks:
                if match(block):
                    self._discard(block)
                else:
                    self._warm[size].append(block)

    def _retire(self, arena: _Arena) -> None:
        if not arena.retired:
            arena.retired = True
            self._arenas.remove(arena)
            self.discard_warm(lambda block: block.arena is arena)

    def _discard(self, block: Block) -> None:
        block.arena.segment.discard(block.offset, block.size)
        block.arena.cold[block.size].append(block.offset)
        self._forget(block)

    def _forget(self, block: Block) -> None:
        self.budget.hold(-block.size)
        block.arena.blocks -= 1
        if not block.arena.blocks and not block.arena.retired:
            block.arena.retired = True
            self._arenas.remove(block.arena)


def _round_up(size: int, step: int) -> int:
    return (size + step - 1) // step * step
