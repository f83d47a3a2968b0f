"""The benchmark's Python processes.

python_peer.py stub SOCKET MODEL
python_peer.py backend SOCKET MODEL CASE BYTES, with a socket to the benchmark as descriptor 3
"""

import os
import sys
import threading
from typing import Any

import tensorduct

from python_work import UINT8, Payload, call_in_turns, check, write

VECTOR = tensorduct.Spec(UINT8, [-1])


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


def drive(socket: str, name: str, case: str, size: int) -> None:
    def call(stamp: int) -> None:
        payload = model.empty(size, UINT8)
        write(payload, stamp)
        check(model.call({"in": payload}, donate=True)["out"], stamp + 1)

    with tensorduct.connect(name, socket=socket) as model:
        call_in_turns(case, call)


if sys.argv[1] == "stub":
    serve(*sys.argv[2:])
else:
    drive(sys.argv[2], sys.argv[3], sys.argv[4], int(sys.argv[5]))
