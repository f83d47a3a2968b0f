"""The counters segment, as indices of its words."""

from collections.abc import Iterator

from ._errors import Code, Error
from ._shm import Segment

IN_FLIGHT, CALLS, FAILED, BUSY_NS, COPIED, MEMORY, _ROW_COUNT = (
    offset // 8 for offset in (128, 256, 264, 272, 280, 288, 296)
)
RUNNING, RING_FULL = 304 // 8, 312 // 8
# From the start of a row.
_OPEN, ROW_PID, ROW_CALLS, ROW_IN_FLIGHT, ROW_LENT, ROW_BORROWED, ROW_ID, ROW_PAYLOAD, ROW_OLDEST = range(9)
_ROW_LATENCIES, _ROW_WORDS = 16, 256

MAX_LINKS = 1024
SEGMENT_BYTES = 4096 + 8 * _ROW_WORDS * MAX_LINKS


def row_start(index: int) -> int:
    return 4096 // 8 + _ROW_WORDS * index


def latency_word(nanoseconds: int) -> int:
    """Returns the word of a row that counts a latency."""
    units = nanoseconds >> 6
    shift = max(units.bit_length() - 4, 0)
    return min(_ROW_LATENCIES + 8 * shift + (units >> shift), _ROW_WORDS - 1)


class Counters:
    """This process's figures for one endpoint, whose lock guards them."""

    def __init__(self) -> None:
        self.segment = Segment.create(SEGMENT_BYTES, peers_write=False)
        self.words = self.segment.words()

    def open_row(self) -> int:
        words = self.words
        for index in range(MAX_LINKS):
            start = row_start(index)
            if not words[start + _OPEN]:
                for field in range(_ROW_WORDS):
                    words[start + field] = 0
                words[start + _OPEN] = 1
                words[_ROW_COUNT] = max(words[_ROW_COUNT], index + 1)
                return index
        raise Error(Code.RESOURCE_EXHAUSTED, f"the limit of {MAX_LINKS} links is reached")

    def lent(self) -> Iterator[tuple[int, int]]:
        """Yields each link's peer, and the bytes that it has not released."""
        for start in map(row_start, range(self.words[_ROW_COUNT])):
            if self.words[start + _OPEN]:
                yield self.words[start + ROW_PID], self.words[start + ROW_LENT]

    def close_row(self, index: int) -> None:
        self.words[row_start(index) + _OPEN] = 0
