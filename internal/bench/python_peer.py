"""The benchmark's Python processes. They do the same work as work.go.

python_peer.py stub SOCKET MODEL
python_peer.py backend SOCKET MODEL CASE BYTES, with a socket to the benchmark as descriptor 3
"""

import array
import os
import struct
import sys
import threading
import time
from typing import Any

import numpy as np
import tensorduct

Payload = Any  # an array of uint8, which NumPy's types do not call a buffer before Python 3.12
WORD = struct.Struct("<Q")
TOUCHED = 0x80
UINT8 = np.dtype(np.uint8)
VECTOR = tensorduct.Spec(UINT8, [-1])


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


def echo(call: tensorduct.Call, **inputs: Payload) -> dict[str, Any]:
    payload = inputs["in"]
    output = call.empty(len(payload), UINT8)
    write(output, check(payload, None) + 1)
    return {"out": output}


def serve(socket: str, name: str) -> None:
    stop = threading.Event()

    def await_lifeline() -> None:
        os.read(0, 1)
        stop.set()

    threading.Thread(target=await_lifeline, daemon=True).start()
    tensorduct.model(name=name, inputs={"in": VECTOR}, outputs={"out": VECTOR})(echo).serve(socket=socket, stop=stop)


def call_in_turns(socket: str, name: str, touched: bool, size: int) -> None:
    """Reads a turn's length in nanoseconds, and answers with a count and that many latencies."""
    calls = 0
    with tensorduct.connect(name, socket=socket) as model, open(3, "wb") as answers:
        while length := os.read(3, 8):
            latencies = array.array("q", [0])
            start = time.monotonic_ns()
            end = start + int.from_bytes(length, sys.byteorder, signed=True)
            while len(latencies) == 1 or start < end:
                calls += 1
                stamp = TOUCHED | calls * 2 % TOUCHED if touched else calls << 8
                payload = model.empty(size, UINT8)
                write(payload, stamp)
                check(model.call({"in": payload}, donate=True)["out"], stamp + 1)
                del payload
                now = time.monotonic_ns()
                latencies.append(now - start)
                start = now
            latencies[0] = len(latencies) - 1
            answers.write(latencies)
            answers.flush()


if sys.argv[1] == "stub":
    serve(*sys.argv[2:])
else:
    call_in_turns(sys.argv[2], sys.argv[3], sys.argv[4] == "touched", int(sys.argv[5]))
