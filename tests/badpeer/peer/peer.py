"""The real side of a link to the mock, in the roles that main.go describes."""

import os
import socket
import struct
import sys
import threading
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorduct as td
from numpy.typing import NDArray

Array = NDArray[Any]
VECTOR = td.Spec("UINT8", [-1])


def describe(arrays: Mapping[str, Array], params: Mapping[str, object]) -> str:
    parts = []
    for name, array in arrays.items():
        data = b"|".join(array.flat) if array.dtype == object else array.tobytes()
        shape = ",".join(map(str, array.shape))
        parts.append(f"{name}:{td.Spec(array.dtype).datatype}[{shape}]:{zlib.crc32(data):x}")
    for key, value in params.items():
        if isinstance(value, str):
            value = "s" + value.encode().hex()
        elif isinstance(value, float):
            value = f"f{struct.unpack('Q', struct.pack('d', value))[0]:x}"
        parts.append(f"{key.encode().hex()}={str(value).lower()}")
    return " ".join(sorted(parts))


def serve() -> None:
    @td.model(
        inputs={
            "x": VECTOR,
            "words": bytes,
            "bits": "BOOL",
            "floats": "FP32",
            "spare": td.Spec("UINT8", optional=True),
        },
        outputs={"copy": VECTOR, "blank": VECTOR},
    )
    def real(
        x: Array, words: Array, bits: Array, floats: Array, call: td.Call, spare: object = None
    ) -> dict[str, Array]:
        seen = describe({"x": x, "words": words, "bits": bits, "floats": floats}, call.params)
        seen += f" id={call.id.encode().hex()}"
        if call.deadline is not None:
            seen += f" deadline={int(call.deadline)}"
        call.response_params["seen"] = seen
        return {"blank": call.empty(x.shape, x.dtype), "copy": x.copy()}

    real.serve()


def forward() -> None:
    mock = td.connect("mock")

    @td.model(inputs={"x": VECTOR}, outputs={"x": VECTOR})
    def relay(x: Array) -> Array:
        mock.call({"x": x})
        return np.zeros(1, np.uint8)

    relay.serve()


def obey() -> None:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(os.environ["TENSORDUCT_SOCKET"] + ".orders")
    listener.listen()
    model = td.connect(sys.argv[2])
    while True:
        threading.Thread(target=call, args=(model, listener.accept()[0])).start()


def call(model: td.Model, order: socket.socket) -> None:
    with order:
        size, value, padding, millis = map(int, order.recv(99).split())
        inputs = {"x": np.full(size, value, np.uint8)}
        wanted = ["x", "words", "bits", "floats"] if sys.argv[2] == "mock" else []
        try:
            response = model.call(inputs, wanted, params={"padding": "\0" * padding}, timeout=millis / 1000)
            order.sendall(f"ok {describe(response, response.params)}".encode())
        except td.Error as error:
            order.sendall(f"error {error}".encode())


if __name__ == "__main__":
    {"stub": serve, "relay": forward, "backend": obey}[sys.argv[1]]()
