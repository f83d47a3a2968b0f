"""The work of work.go and working.go, and the turns of external.go, for every Python transport."""

import array
import asyncio
import contextlib
import itertools
import os
import random
import struct
import sys
import time
from collections.abc import Awaitable, Callable, Iterator, MutableSequence
from typing import Any

import numpy as np

Payload = Any  # an array of uint8, which NumPy's types do not call a buffer before Python 3.12
Latencies = MutableSequence[int]  # in nanoseconds
WORD = struct.Struct("<Q")
TOUCHED = 0x80
UINT8 = np.dtype(np.uint8)
MODEL_NS = 1_000_000
GAP_SECONDS = 0.0025, 0.0075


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


def compute(request: Payload, response: Payload) -> int:
    """Is the model of the case "working". It ends by writing its own time at the start of the response."""
    start = time.monotonic_ns()
    stamp = check(request, None)
    write(response, stamp + 1)
    while time.monotonic_ns() - start < MODEL_NS:
        pass
    WORD.pack_into(response, 0, time.monotonic_ns() - start)
    return stamp


def overhead(response: Payload, stamp: int, round_trip_ns: int) -> int:
    """Checks the response of `compute`, and takes the model's own time off a round trip."""
    check(response[WORD.size :], stamp + 1)
    model_ns: int = WORD.unpack_from(response)[0]
    return round_trip_ns - model_ns


def stamps(case: str) -> Iterator[int]:
    """Returns the stamp of each call's input."""
    if case in ("touched", "working"):
        return itertools.cycle(range(TOUCHED, 2 * TOUCHED, 2))
    return itertools.count(1 << 8, 1 << 8)


def take_turns(take_turn: Callable[[int, Latencies], None]) -> None:
    """Reads a turn's length in nanoseconds, and answers with a count and that many latencies.

    `take_turn` gets the length, and adds at least one latency.
    """
    with open(3, "wb") as answers:
        while length := os.read(3, 8):
            latencies = array.array("q")
            take_turn(int.from_bytes(length, sys.byteorder, signed=True), latencies)
            answers.write(struct.pack("q", len(latencies)) + latencies.tobytes())
            answers.flush()


def call_in_turns(
    case: str,
    call: Callable[[int], None],
    turn: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext,
) -> None:
    """Makes one call after another. Each gets its input's stamp. Entering and leaving `turn` are not timed."""
    upcoming = stamps(case)

    def take_turn(length_ns: int, latencies: Latencies) -> None:
        with turn():
            start = time.monotonic_ns()
            end = start + length_ns
            for stamp in upcoming:
                call(stamp)
                now = time.monotonic_ns()
                latencies.append(now - start)
                start = now
                if now >= end:
                    break

    take_turns(take_turn)


def await_in_turns(case: str, call: Callable[[int], Awaitable[None]], loop: asyncio.AbstractEventLoop) -> None:
    """Is `call_in_turns` for a coroutine function. Starting and stopping the loop are not timed."""
    upcoming = stamps(case)

    async def take_turn(length_ns: int, latencies: Latencies) -> None:
        start = time.monotonic_ns()
        end = start + length_ns
        for stamp in upcoming:
            await call(stamp)
            now = time.monotonic_ns()
            latencies.append(now - start)
            start = now
            if now >= end:
                break

    take_turns(lambda length_ns, latencies: loop.run_until_complete(take_turn(length_ns, latencies)))


def call_with_gaps(call: Callable[[int], int]) -> None:
    """Makes the calls of the case "working". Each returns its `overhead`. Every transport gets the same gaps."""
    upcoming, gaps = stamps("working"), random.Random(1)

    def take_turn(length_ns: int, latencies: Latencies) -> None:
        end = time.monotonic_ns() + length_ns
        for stamp in upcoming:
            time.sleep(gaps.uniform(*GAP_SECONDS))
            latencies.append(call(stamp))
            if time.monotonic_ns() >= end:
                break

    take_turns(take_turn)
