"""A user's program, written against the first release's Python package. Do not make it use anything newer.

    peer.py serve NAME...   serves each of the models STUB.lab, STUB.count and STUB.relay that is named
    peer.py call STUB...    checks each stub's three models, and has its relay call every stub's lab

peer/ is the same program in Go, and triton_model.py has the same models.
"""

import asyncio
import functools
import sys
import tempfile
import threading
import time
from pathlib import Path

import grpc
import numpy as np
import tensorduct as td

LENGTHS = [1, 128, 129, 70_000]  # in a record, lent, and too large for a private copy
PARAMS = {"flag": True, "negative": -3, "huge": 2**64 - 1, "ratio": 0.25, "word": "héllo"}
VECTOR = td.Spec("FP32", [-1])
TEXT = td.Spec("BYTES", [-1], optional=True)


def lab(x, call, text=None):
    """Fails, or waits to be cancelled, if its parameters say so. Otherwise they come back, with the call's id."""
    if "fail" in call.params:
        raise td.Error(grpc.StatusCode.NOT_FOUND, call.params["fail"])
    if "block" in call.params:
        Path(call.params["block"], "started").touch()
        while not call.cancelled():
            time.sleep(0.005)
        Path(call.params["block"], "cancelled").touch()
    call.response_params.update(call.params, id=call.id)
    double = np.multiply(x, 2, out=call.empty(x.shape, x.dtype))
    return {"same": x, "double": double, "reversed": None if text is None else text[::-1]}


def count(x, call):
    """Sends x + 0, x + 1 and so on, `n` times, and then fails if it has the parameter `fail`."""
    try:
        for number in range(call.params["n"]):
            yield {"double": x + number}
    finally:
        if "block" in call.params:
            Path(call.params["block"], "cancelled").touch()
    if "fail" in call.params:
        raise td.Error(grpc.StatusCode.NOT_FOUND, call.params["fail"])


connect = functools.cache(td.connect)


def relay(x, call):
    """Passes its input to the model `to`, and that model's outputs back."""
    return dict(connect(call.params["to"]).call({"x": x}, ["same", "double"]))


def serve(*names):
    declarations = {
        "lab": (lab, {"x": VECTOR, "text": TEXT}, {"same": VECTOR, "double": VECTOR, "reversed": TEXT}),
        "count": (count, {"x": VECTOR}, {"double": VECTOR}),
        "relay": (relay, {"x": VECTOR}, {"same": VECTOR, "double": VECTOR}),
    }
    stubs = []
    for name in names:
        function, inputs, outputs = declarations[name.rpartition(".")[2]]
        stubs.append(td.model(name=name, inputs=inputs, outputs=outputs)(function))
    stop = threading.Event()
    for stub in stubs[1:]:
        threading.Thread(target=stub.serve, kwargs={"stop": stop}).start()
    stubs[0].serve()
    stop.set()


def ramp(length):
    return np.arange(length, dtype=np.float32)


def expect_outputs(response, x):
    assert np.array_equal(response["same"], x)
    assert np.array_equal(response["double"], 2 * x)


def expect_error(code, text, function, *args, **options):
    try:
        function(*args, **options)
    except td.Error as error:
        assert error.code == code and text in error.message
    else:
        raise AssertionError(f"the call did not fail with {code}")


def await_file(*path):
    while not Path(*path).exists():
        time.sleep(0.005)


def check_tensors(model):
    for length in LENGTHS:
        expect_outputs(model.call({"x": ramp(length)}, ["same", "double"]), ramp(length))
        for donate in False, True:
            x = model.empty(length, np.float32)
            x[:] = ramp(length)
            first = model.call({"x": x}, ["same", "double"], donate=donate)
            second = asyncio.run(model.acall({"x": first["double"]}, ["same", "double"]))
            expect_outputs(first, ramp(length))
            expect_outputs(second, 2 * ramp(length))
    for text in [b"", b"a\0", "é".encode()], [b"\xff" * 100_000, b"b"]:
        response = model.call({"x": ramp(1), "text": np.array(text, object)}, ["reversed"])
        assert {name: array.tolist() for name, array in response.items()} == {"reversed": text[::-1]}


def check_extras(model):
    response = model.call({"x": ramp(1)}, ["double"], params=PARAMS, id="mine")
    assert list(response) == ["double"] and response.params == PARAMS | {"id": "mine"}, response.params
    expect_error(grpc.StatusCode.NOT_FOUND, "no such cat", model.call, {"x": ramp(999)}, params={"fail": "no such cat"})
    expect_error(grpc.StatusCode.INVALID_ARGUMENT, "absent", model.call, {"x": ramp(1)}, ["absent"])
    expect_error(grpc.StatusCode.INVALID_ARGUMENT, "x", model.call, {"x": np.zeros(3, np.int8)})


async def check_cancel(model):
    with tempfile.TemporaryDirectory() as marks:
        task = asyncio.create_task(model.acall({"x": ramp(999)}, ["same"], params={"block": marks}))
        await asyncio.to_thread(await_file, marks, "started")
        task.cancel()
        await asyncio.to_thread(await_file, marks, "cancelled")


def check_streams(model):
    for length in 1, 2000:
        responses = list(model.stream({"x": ramp(length)}, params={"n": 40}))  # more than may be unread
        assert np.array_equal([r["double"] for r in responses], [ramp(length) + n for n in range(40)])
    assert list(model.stream({"x": ramp(1)}, params={"n": 0})) == []

    responses = model.stream({"x": ramp(1)}, params={"n": 1, "fail": "no more"})
    assert next(responses)["double"] == 0
    expect_error(grpc.StatusCode.NOT_FOUND, "no more", next, responses)

    with tempfile.TemporaryDirectory() as marks:
        responses = model.stream({"x": ramp(999)}, params={"n": 2**62, "block": marks})
        next(responses)
        responses.close()
        await_file(marks, "cancelled")


def check_stub(stub, others):
    with td.connect(f"{stub}.lab") as model:
        asyncio.run(check_cancel(model))
        check_extras(model)
        check_tensors(model)
    with td.connect(f"{stub}.count") as model:
        check_streams(model)
    with td.connect(f"{stub}.relay") as model:
        for other in others:
            for length in LENGTHS:
                expect_outputs(model.call({"x": ramp(length)}, params={"to": f"{other}.lab"}), ramp(length))


def call(*stubs):
    for stub in stubs:
        print("checking", stub, flush=True)
        check_stub(stub, stubs)


if __name__ == "__main__":
    {"serve": serve, "call": call}[sys.argv[1]](*sys.argv[2:])
