"""The benchmark's Python processes.

python_peer.py stub SOCKET MODEL CASE
python_peer.py backend|asyncio SOCKET MODEL CASE BYTES, with a socket to the benchmark as descriptor 3
"""

import asyncio
import contextlib
import os
import sys
import threading
import time
from typing import Any

import tensorduct

from python_work import UINT8, Payload, await_in_turns, call_in_turns, call_with_gaps, check, compute, overhead, write

VECTOR = tensorduct.Spec(UINT8, [-1])


def echo(call: tensorduct.Call, **inputs: Payload) -> dict[str, Any]:
    payload = inputs["in"]
    output = call.empty(len(payload), UINT8)
    write(output, check(payload, None) + 1)
    return {"out": output}


def work(call: tensorduct.Call, **inputs: Payload) -> dict[str, Any]:
    payload = inputs["in"]
    output = call.empty(len(payload), UINT8)
    compute(payload, output)
    return {"out": output}


def serve(socket: str, name: str, case: str) -> None:
    stop = threading.Event()

    def await_lifeline() -> None:
        os.read(0, 1)
        stop.set()

    threading.Thread(target=await_lifeline, daemon=True).start()
    declare = tensorduct.model(name=name, inputs={"in": VECTOR}, outputs={"out": VECTOR})
    declare(work if case == "working" else echo).serve(socket=socket, stop=stop)


def drive(socket: str, name: str, case: str, size: int) -> None:
    def call(stamp: int) -> None:
        payload = model.empty(size, UINT8)
        write(payload, stamp)
        check(model.call({"in": payload}, donate=True)["out"], stamp + 1)

    def call_working(stamp: int) -> int:
        payload = model.empty(size, UINT8)
        write(payload, stamp)
        sent = time.monotonic_ns()
        output = model.call({"in": payload}, donate=True)["out"]
        return overhead(output, stamp, time.monotonic_ns() - sent)

    with tensorduct.connect(name, socket=socket) as model:
        if case == "working":
            call_with_gaps(call_working)
        else:
            call_in_turns(case, call)


def drive_in_asyncio(socket: str, name: str, case: str, size: int) -> None:
    async def call(stamp: int) -> None:
        payload = model.empty(size, UINT8)
        write(payload, stamp)
        response = await model.acall({"in": payload}, donate=True)
        check(response["out"], stamp + 1)

    with contextlib.closing(asyncio.new_event_loop()) as loop, tensorduct.connect(name, socket=socket) as model:
        await_in_turns(case, call, loop)


if sys.argv[1] == "stub":
    serve(*sys.argv[2:])
else:
    driver = {"backend": drive, "asyncio": drive_in_asyncio}[sys.argv[1]]
    driver(sys.argv[2], sys.argv[3], sys.argv[4], int(sys.argv[5]))
