"""Checks the Python heap against a list of the blocks that it has given out. Usage: heap_model.py SEED STEPS"""

import mmap
import os
import random
import sys
from typing import NamedTuple

from tensorduct._counters import MEMORY, Counters
from tensorduct._heap import Block, Budget, Heap

PAGE = mmap.PAGESIZE


class Entry(NamedTuple):
    block: Block
    size: int
    mark: bytes  # at the start of each page, where an overlap or a stray discard would change it

    def page_starts(self) -> slice:
        return slice(self.block.offset, self.block.offset + self.size, PAGE)

    def intact(self) -> bool:
        return self.block.arena.segment.memory[self.page_starts()] == self.mark


def check(rng: random.Random, limit: int, steps: int) -> None:
    counters = Counters()
    budget = Budget(limit, counters.words)
    heaps = [Heap(budget), Heap(budget)]
    live: list[Entry] = []
    abandoned: list[Entry] = []
    for step in range(steps):
        choice, which = rng.randrange(100), rng.randrange(2)
        if choice < 52 or not live:
            size = rng.randint(1, limit >> rng.randrange(8))
            pages, fits = -(-size // PAGE), budget.in_use + size <= limit
            block = heaps[which].alloc(size)
            assert (block is not None) == fits, "a block is refused if and only if the budget lacks room"
            if block is not None:
                assert block.offset >= PAGE and block.offset % PAGE == 0 and size <= block.size <= pages * PAGE * 9 // 8
                assert all(e.block.arena is not block.arena for e in abandoned), "a retired segment is used"
                for other in (e.block for e in live if e.block.arena is block.arena):
                    assert other.heap is block.heap, "two heaps share a segment"
                    assert other.offset + other.size <= block.offset or block.offset + block.size <= other.offset
                live.append(entry := Entry(block, size, bytes([step % 255 + 1]) * pages))
                block.arena.segment.memory[entry.page_starts()] = entry.mark
        elif choice < 96:
            entry = live.pop(rng.randrange(len(live)))
            assert entry.intact(), "a block in use has changed"
            entry.block.heap.free(entry.block, abandon=choice >= 94)
            if choice >= 94:
                abandoned = [*abandoned[-7:], entry]
        elif choice < 99:
            heaps[which].discard_warm(lambda _: rng.random() < 0.5)
        else:
            heaps[which].close()
            heaps[which] = Heap(budget)
        assert all(entry.intact() for entry in abandoned), "an abandoned block has changed"
        assert sum(e.block.size for e in live) == budget.in_use <= budget.held == counters.words[MEMORY] <= limit
    for heap in heaps:
        heap.close()
    for entry in live:
        assert entry.intact(), "a block has changed with its heap's closing"
        entry.block.heap.free(entry.block, abandon=False)
        hole = os.lseek(entry.block.arena.segment.fd, entry.block.offset, os.SEEK_HOLE)
        assert hole == entry.block.offset, "the kernel did not get a block back"
    assert budget.in_use == budget.held == 0


if __name__ == "__main__":
    seed, steps = map(int, sys.argv[1:])
    for limit_pages in (1, 7, 64, 500):
        check(random.Random(seed + limit_pages), limit_pages * PAGE, steps)
    print(f"agreed for {steps} steps")
