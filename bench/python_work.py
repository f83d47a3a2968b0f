"""The work of work.go and the turns of external.go, for every Python transport."""

import array
import contextlib
import os
import struct
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

Payload = Any  # an array of uint8, which NumPy's types do not call a buffer before Python 3.12
WORD = struct.Struct("<Q")
TOUCHED = 0x80
UINT8 = np.dtype(np.uint8)


def write(payload: Payload, stamp: int) -> None:
    if stamp & TOUCHED:
        payload.fill(stamp)
    else:
        WORD.pack_into(payload, 0, stamp)
        WORD.pack_into(payload, -8, stamp)


def check(payload: Payload, stamp: int | None) -> int:
    """Returns the payload's stamp, which must be the given one if there is one."""
    first: int = WORD.unpack_from(payload)[0]
    if first & TOUCHED:  # one pass that reads every byte
        right = int(payload.view(np.uint64).sum()) == first * (len(payload) // 8) % 2**64
        first &= 0xFF
    else:
        right = WORD.unpack_from(payload, -8)[0] == first
    if not right or stamp not in (None, first):
        raise ValueError("a payload arrived with the wrong bytes")
    return first


def call_in_turns(
    case: str,
    call: Callable[[int], None],
    turn: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext,
) -> None:
    """Reads a turn's length in nanoseconds, and answers with a count and that many latencies.

    Each call gets its input's stamp. Entering and leaving the turn's context are not timed.
    """
    calls, touched = 0, case == "touched"
    with open(3, "wb") as answers:
        while length := os.read(3, 8):
            latencies = array.array("q", [0])
            with turn():
                start = time.monotonic_ns()
                end = start + int.from_bytes(length, sys.byteorder, signed=True)
                while len(latencies) == 1 or start < end:
                    calls += 1
                    call(TOUCHED | calls * 2 % TOUCHED if touched else calls << 8)
                    now = time.monotonic_ns()
                    latencies.append(now - start)
                    start = now
            latencies[0] = len(latencies) - 1
            answers.write(latencies)
            answers.flush()
