"""The models that the tests run in other processes: models.py NAME [BUDGET]."""

import multiprocessing
import os
import sys
import time

import numpy as np
import tensorduct as td
from tensorduct._values.datatypes import NAMES

BYTE_VECTOR = td.Spec("UINT8", [-1])
kept = []


def step(array):
    """The arithmetic of the Go peer's model of the same name."""
    if array.dtype == object:
        return np.array([word + b"!" for word in array.flat], object).reshape(array.shape)
    if array.dtype == bool:
        return ~array
    one, three = np.ones((), array.dtype), np.full((), 3, array.dtype)
    with np.errstate(over="ignore"):
        return array * three + one if array.dtype.kind in "iu" else array + one


@td.model(
    inputs={name: td.Spec(name, optional=True) for name in NAMES.values()},
    outputs={f"{name}.{kind}": td.Spec(name, optional=True) for name in NAMES.values() for kind in ("same", "next")},
)
def types(call, **inputs):
    call.response_params.update(call.params)
    return {
        f"{name}.{kind}": value
        for name, array in inputs.items()
        for kind, value in (("next", step(array)), ("same", array))
    }


def total(index):
    return int(kept[index].sum())


def scribble_then_total(pipe):
    kept[-1][0] = 0
    pipe.send("written")
    pipe.recv()
    pipe.send(total(-1))


class Device:
    def __dlpack__(self, **_):
        raise AssertionError("it must not be exported")

    def __dlpack_device__(self):
        return 2, 0


def act(action, x, call):
    """What the lab model does before its usual work. A result replaces that work."""
    if action == "keep":
        kept.append(x[1:])
    elif action == "kept":
        return {"next": kept.pop().copy()}
    elif action == "write":
        x[:] = 100
    elif action == "reuse":
        if not kept:
            kept.append(call.empty(x.shape, "UINT8"))
        kept[0][:] = x
        return {"next": kept[0]}
    elif action == "block":
        while not call.cancelled():
            time.sleep(0.001)
        if call.deadline:  # an answer could reach the caller before its own timer does
            raise td.Error(td.StatusCode.DEADLINE_EXCEEDED, "out of time")
    elif action == "sleep":
        time.sleep(0.3)
    elif action == "describe":
        call.response_params.update(id=call.id, deadline=call.deadline, wants=call.wants("same"))
    elif action == "pool":
        kept.append(x)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            call.response_params["total"] = pool.apply(total, [-1])
        kept.pop()
    elif action == "fork":
        ours, theirs = multiprocessing.Pipe()
        kept.append(x)
        child = multiprocessing.get_context("fork").Process(target=scribble_then_total, args=[theirs], daemon=True)
        child.start()
        ours.recv()
        kept[-1] = ours
        call.response_params["child"] = child.pid
    elif action == "ask child":
        kept[-1].send("now")
        call.response_params["total"] = kept.pop().recv()
    elif action == "raise":
        raise ValueError("out of luck")
    elif action == "refuse":
        raise td.Error(td.StatusCode.OUT_OF_RANGE, "too bright")
    return {
        "datatype": {"next": x.astype(np.int8)},
        "shape": {"next": x.reshape(1, -1)},
        "name": {"typo": x},
        "missing": {"same": x},
        "bare": x,
        "device": {"next": Device()},
    }.get(action)


@td.model(inputs={"x": BYTE_VECTOR}, outputs={"next": BYTE_VECTOR, "same": BYTE_VECTOR, "pid": td.Spec("INT64", [])})
def lab(x, call):
    if (result := act(call.params.get("do"), x, call)) is not None:
        return result
    result = {"same": x, "pid": os.getpid()}
    if call.wants("next"):
        result["next"] = np.add(x, 1, out=call.empty(x.shape, np.uint8))
    return result


@td.model(inputs={"x": BYTE_VECTOR}, outputs={"n": BYTE_VECTOR, "streams": np.int64, "sent": np.int64})
def count(x, call):
    """Also says how many streams are open, and how many responses the oldest has sent."""
    sent = [0]
    kept.append(sent)
    try:
        for number in range(call.params["count"]):
            yield {"n": np.full_like(x, number % 256), "streams": len(kept), "sent": kept[0][0]}
            sent[0] += 1
        if call.params.get("fail"):
            raise td.Error(td.StatusCode.DATA_LOSS, "ran dry")
    finally:
        kept[:] = [other for other in kept if other is not sent]


@td.model(inputs={"x": BYTE_VECTOR}, outputs={"seen": BYTE_VECTOR}, max_sequences=2)
def history(x, call):
    """Returns all that its sequence has been sent."""
    sequence = call.sequence
    call.response_params.update(id=sequence.id, start=sequence.start, end=sequence.end, pid=os.getpid())
    seen = sequence.state.setdefault("seen", [])
    seen.extend(x)
    return np.uint8(seen)


@td.model(inputs={"x": BYTE_VECTOR}, outputs={"n": np.int64}, max_sequences=4, max_idle=0.2)
def numbering(x, call):
    """Numbers the elements of its sequence, one in each response."""
    for _ in x:
        call.sequence.state["n"] = call.sequence.state.get("n", 0) + 1
        yield call.sequence.state["n"]


if __name__ == "__main__":
    globals()[sys.argv[1]].serve(budget=int(sys.argv[2]) if sys.argv[2:] else None)
