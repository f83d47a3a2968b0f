import asyncio
import itertools
import random
import time
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorduct
from conftest import LARGE, SMALL, eventually, fails
from tensorduct import Spec


def x(size, value=1):
    return {"x": np.full(size, value, np.uint8)}


def filled(array, size, value):
    return array.shape == (size,) and bool((array == value).all())


def test_only_requested_outputs_come_back(world):
    model = world.serve("lab")
    assert (model.inputs, model.outputs["pid"], model.decoupled) == (
        {"x": Spec("UINT8", [-1])},
        Spec("INT64", []),
        False,
    )
    for count in range(4):
        for names in itertools.permutations(["next", "same", "pid"], count):
            assert model.call(x(LARGE), names).keys() == set(names or model.outputs)
    for inputs, outputs, why in [
        (x(1), ["nope"], "no output 'nope'"),
        (x(1), ["pid", "pid"], "twice"),
        (x(1), "pid", "list"),
        ({}, None, "['x']"),
        ({**x(1), "y": 1}, None, "no input 'y'"),
        (x((1, 1)), None, "'x': shape is [1,1], but the model declares [-1]"),
    ]:
        with fails("INVALID_ARGUMENT", why):
            model.call(inputs, outputs)
    assert world.instances()[0]["calls"] == 16


def test_the_model_sees_id_deadline_and_wanted_outputs(world):
    model = world.serve("lab")
    before = time.time()
    params = model.call(x(1), ["next"], params={"do": "describe"}, id="call-7", timeout=100).params
    assert before + 99.9 < params["deadline"] < time.time() + 100.1
    assert (params["id"], params["wants"]) == ("call-7", False)
    with fails("INVALID_ARGUMENT", "'list'"):
        model.call(x(1), params={"list": [1]})
    with fails("RESOURCE_EXHAUSTED", "65536"):
        model.call(x(1), params={"long": "a" * 70000})


def test_a_models_fault_fails_its_call_alone(world):
    model = world.serve("lab")
    for action, code, why in [
        ("raise", "INTERNAL", "ValueError: out of luck"),
        ("refuse", "OUT_OF_RANGE", "too bright"),
        ("datatype", "INTERNAL", "'next': datatype is INT8"),
        ("shape", "INTERNAL", "'next': shape is [1,1048576]"),
        ("name", "INTERNAL", "no output 'typo'"),
        ("missing", "INTERNAL", "requested outputs ['next']"),
        ("bare", "INTERNAL", "must return a dict"),
        ("device", "INTERNAL", "not in CPU memory"),
    ]:
        with fails(code, why):
            model.call(x(LARGE), ["next"], params={"do": action})
        assert filled(model.call(x(LARGE))["next"], LARGE, 2)
    eventually(world.settled)
    assert world.instances()[0]["links"][0]["calls"] == 16


def test_a_timeout_reaches_the_model(world):
    model = world.serve("lab")
    model.call(x(1))
    with fails("DEADLINE_EXCEEDED"):
        model.call(x(LARGE), params={"do": "block"}, timeout=0.05)
    assert filled(model.call(x(SMALL))["next"], SMALL, 2)
    eventually(world.settled)


@pytest.mark.parametrize("stub", ["python", "go"])
def test_many_threads_and_tasks(world, stub):
    world.python("lab") if stub == "python" else world.go("lab-stub")
    model = world.connect("lab", budget=8 * LARGE)

    def thread(seed):
        rng = random.Random(seed)
        for _ in range(150):
            size, value = rng.randrange(1 << rng.randrange(18)), rng.randrange(255)
            response = model.call(x(size, value))
            assert filled(response["next"], size, value + 1) and filled(response["same"], size, value)

    async def task(number):
        size = 400 + number % 200
        return filled((await model.acall(x(size, number % 255), ["next"]))["next"], size, number % 255 + 1)

    async def tasks():
        assert all(await asyncio.gather(*map(task, range(1500))))  # more than the slots, and than the ring holds

    with ThreadPoolExecutor(9) as pool:
        for future in [pool.submit(asyncio.run, tasks()), *(pool.submit(thread, seed) for seed in range(8))]:
            future.result()
    eventually(world.settled)


def test_cancelling_a_task_reaches_the_model(world):
    model = world.serve("lab")

    async def main():
        task = asyncio.create_task(model.acall(x(LARGE), params={"do": "block"}))
        await asyncio.to_thread(eventually, lambda: world.instances()[0]["in_flight"])
        with fails("DEADLINE_EXCEEDED"):
            await model.acall(x(SMALL), timeout=0.02)
        task.cancel()
        assert filled((await model.acall(x(SMALL)))["next"], SMALL, 2)

    asyncio.run(main())
    eventually(world.settled)


def test_a_generator_sends_any_number_of_responses(world):
    model = world.serve("count")

    async def collect(size, count):
        return [response async for response in model.astream(x(size), ["n"], params={"count": count})]

    for size, count in itertools.product([SMALL, 5000], [0, 1, 16, 17, 300]):
        for responses in list(model.stream(x(size), ["n"], params={"count": count})), asyncio.run(collect(size, count)):
            assert len(responses) == count
            assert all(r.keys() == {"n"} and filled(r["n"], size, i % 256) for i, r in enumerate(responses))
    stream = model.stream(x(SMALL), params={"count": 2, "fail": True})
    assert [next(stream)["n"][0], next(stream)["n"][0]] == [0, 1]
    with fails("DATA_LOSS", "ran dry"):
        next(stream)
    with fails("FAILED_PRECONDITION", "decoupled"):
        model.call(x(1))


def test_a_slow_reader_holds_back_its_generator_alone(world):
    model = world.serve("count")
    slow = model.stream(x(LARGE), params={"count": 1 << 40})
    next(slow)
    *_, last = model.stream(x(SMALL), params={"count": 200})
    assert (last["streams"], last["sent"]) == (2, 16)  # sixteen unread, and the large response that was read
    del slow
    eventually(lambda: [response["streams"] for response in model.stream(x(1), params={"count": 1})] == [1])
    eventually(world.settled)


def test_each_argument_works_or_says_what_it_wants(world):
    model = world.serve("lab")
    for options in {"wait": 0}, {"wait": None}, {"budget": "512MiB"}, {"budget": 1e9}, {"budget": np.int64(LARGE)}:
        assert filled(world.connect("lab", **options).call(x(LARGE))["next"], LARGE, 2)
    for options, why in [
        ({"budget": "lots"}, "budget: 'lots' is not a positive size"),
        ({"budget": -1}, "budget must be a number of bytes"),
        ({"wait": "long"}, "wait must be a number of seconds"),
        ({"socket": 5}, "socket must be a path"),
    ]:
        with fails("INVALID_ARGUMENT", why):
            tensorduct.connect("lab", **{"socket": world.socket, **options})
    for inputs, options, why in [
        (np.uint8([1]), {}, "inputs must be a dict from names to values, such as {'x': array}"),
        (None, {}, "inputs must be a dict"),
        ({1: np.uint8([1])}, {}, "a name must be a str"),
        ({"x\0": np.uint8([1])}, {}, "null character"),
        (x(1), {"outputs": 5}, "outputs must be a list of names"),
        (x(1), {"params": [1]}, "params must be a dict"),
        (x(1), {"params": {"big": 1 << 64}}, "a 64-bit int"),
        (x(1), {"id": 7}, "id must be a str"),
        (x(1), {"id": "\ud800"}, "not Unicode text"),
        (x(1), {"timeout": "soon"}, "timeout must be a number of seconds"),
        (x(1), {"timeout": float("nan")}, "timeout must be a number of seconds"),
    ]:
        with fails("INVALID_ARGUMENT", why):
            model.call(inputs, **options)
    with fails("DEADLINE_EXCEEDED"):
        model.call(x(1), timeout=0)
    assert model.call(types.MappingProxyType(x(1)), {"pid"}, timeout=float("inf")).keys() == {"pid"}


def test_empty_takes_what_numpys_does(world):
    model = world.serve("lab")
    for shape in 3, np.int64(700), (), [2, 0], (30, 40), np.array([30, 40]), range(9, 12):
        for dtype in np.float32, "f2", bool, np.dtype(">i4"), np.dtype("S3"), object:
            made, usual = model.empty(shape, dtype), np.empty(shape, dtype)
            assert (made.shape, made.dtype) == (usual.shape, usual.dtype)
            assert made.flags.writeable and made.flags.c_contiguous and made.flags.aligned
    for shape in -1, (1000, -1), (1 << 40, 1 << 40), (1,) * 65:
        with pytest.raises(ValueError):
            model.empty(shape, "FP32")
    with fails("INVALID_ARGUMENT", "complex128"):
        model.empty(1000, complex)
