import collections
import gc
import os
import random
import signal

import numpy as np
import pytest
from conftest import LARGE, SMALL, eventually, fails
from test_calls import filled, x

SIZES = [SMALL, 5000, LARGE]  # inline; copied if shared; mapped privately if shared


def shared(model, size, value):
    array = model.empty(size, np.uint8)
    array[:] = value
    return array


def test_a_donated_array_goes_there_and_back_with_no_copy(world):
    model = world.serve("lab")
    array = shared(model, LARGE, 1)
    response = model.call({"x": array}, donate=True)
    assert response["same"].ctypes.data == array.ctypes.data
    assert response["same"].flags.writeable and not array.flags.writeable
    for value in range(2, 6):
        assert filled(response["next"], LARGE, value)
        response = model.call({"x": response["next"]}, ["next"], donate=True)
    assert world.copied() == (0, 0)
    with fails("INVALID_ARGUMENT", "donated"):
        model.call({"x": array})


@pytest.mark.parametrize("size", SIZES)
def test_a_model_may_write_to_an_input_that_the_caller_retained(world, size):
    model = world.serve("lab")
    array = shared(model, size + 3, 1)[3:]
    for _ in range(2):
        response = model.call({"x": array}, params={"do": "write"})
        assert filled(response["same"], size, 100) and filled(response["next"], size, 101)
        assert filled(array, size, 1)
    assert world.copied()[0] == 0


def test_a_model_sees_each_rewrite_of_a_retained_input(world):
    model = world.serve("lab")
    array = shared(model, LARGE, 0)
    for value, do in enumerate(["", "", "write", "", "keep", "", "write", "write", ""]):
        array[:] = value
        response = model.call({"x": array}, ["next"], params={"do": do})
        assert filled(response["next"], LARGE, 101 if do == "write" else value + 1)


@pytest.mark.parametrize("donate", [False, True])
def test_a_kept_input_stays_unchanged_and_stalls_nothing(world, donate):
    model = world.serve("lab")
    for size in SIZES:
        array = shared(model, size, 7)
        same = model.call({"x": array}, params={"do": "keep"}, donate=donate)["same"]
        same[:] = 8
        if not donate:
            array[:] = 9
        del array, same
        for value in range(2500 if size == SMALL else 10):
            model.call(x(size, value % 256), ["pid"])
        assert filled(model.call(x(1), ["next"], params={"do": "kept"})["next"], size - 1, 7)
    eventually(world.settled)


def test_an_output_that_the_model_reuses_does_not_change_earlier_responses(world):
    model = world.serve("lab")
    responses = [model.call(x(LARGE, value), ["next"], params={"do": "reuse"}) for value in range(3)]
    assert all(filled(response["next"], LARGE, value) for value, response in enumerate(responses))


def test_a_go_model_sees_a_retained_array_in_place(world):
    world.go("lab-stub")
    model = world.connect("lab")
    array = shared(model, LARGE, 1)
    response = model.call({"x": array})
    assert np.shares_memory(response["same"], array) and not response["same"].flags.writeable
    assert world.copied() == (0, 0)


def test_a_slice_outlives_its_response_its_handle_and_its_stub(world):
    stub = world.python("lab")
    model = world.connect("lab")
    tail = model.call(x(LARGE, 7), ["next"])["next"][1:][::2]
    for _ in range(5):
        model.call(x(LARGE))
    model.close()
    stub.kill()
    stub.wait()
    del model
    gc.collect()
    assert filled(tail, LARGE // 2, 8)


def test_a_model_may_use_a_pool_of_forked_workers(world):
    model = world.serve("lab")
    for value in range(3):
        response = model.call(x(LARGE, value), params={"do": "pool"})
        assert response.params["total"] == value * LARGE and filled(response["next"], LARGE, value + 1)


def test_a_forked_child_has_its_own_view_and_keeps_it(world):
    model = world.serve("lab")
    same = model.call(x(LARGE, 7), params={"do": "fork"})["same"]
    assert filled(same, LARGE, 7), "the child's write is its own"
    same[:] = 0
    del same
    for _ in range(5):
        model.call(x(LARGE, 1))
    assert model.call(x(1), params={"do": "ask child"}).params["total"] == 7 * (LARGE - 1)


def test_a_forked_child_does_not_hide_its_parents_death(world):
    stub = world.python("lab")
    model = world.connect("lab")
    world.cleanup.callback(os.kill, model.call(x(LARGE), params={"do": "fork"}).params["child"], signal.SIGKILL)
    stub.kill()
    eventually(lambda: not world.instances() and not world.status()["backends"][0]["links"])


def test_the_budget(world):
    world.python("lab", str(2 * LARGE))
    eventually(world.instances)
    model = world.connect("lab", budget=4 * LARGE, wait=2)
    with fails("RESOURCE_EXHAUSTED", "'x'", "never fit", "TENSORDUCT_BUDGET in the backend's"):
        model.call(x(4 * LARGE + 1))
    with fails("RESOURCE_EXHAUSTED", "never fit", "TENSORDUCT_BUDGET in the stub's"):
        model.call(x(3 * LARGE), ["next"])
    held = model.empty(4 * LARGE, "UINT8")
    with fails("RESOURCE_EXHAUSTED", "still referenced"):
        model.call(x(LARGE))
    del held
    assert filled(model.call(x(LARGE))["next"], LARGE, 2)
    eventually(lambda: world.instances()[0]["memory_bytes"] == world.status()["backends"][0]["memory_bytes"] == 0)
    assert filled(model.call(x(LARGE))["next"], LARGE, 2)


def test_random_calls_keep_the_rules_of_ownership(world):
    model, rng, held = world.serve("lab"), random.Random(1), collections.deque(maxlen=8)
    for turn in range(1500):
        size, value = rng.choice([64, 5000, 300_000]), turn % 90
        way, do = rng.choice(["plain", "retained", "donated"]), rng.choice(["", "", "write", "keep"])
        x = np.empty(size, np.uint8) if way == "plain" else model.empty(size, np.dtype(np.uint8))
        x[:] = value
        outputs = rng.choice([["same"], ["next"], ["same", "next"]])
        response = model.call({"x": x}, outputs, params={"do": do} if do else None, donate=way == "donated")
        assert sorted(response) == sorted(outputs)
        seen = 100 if do == "write" else value
        held.extend((array, seen + (name == "next")) for name, array in response.items())
        if way != "donated":
            held.append((x, value))
        else:
            assert x.flags.writeable == (size == 64)
        if do == "keep":
            if "same" in response and response["same"].flags.writeable:
                response["same"][:] = 0
                held.clear()
            assert (model.call({"x": np.uint8([0])}, ["next"], params={"do": "kept"})["next"] == value).all()
        assert all((array == expected).all() for array, expected in held), turn
    del x, response
    held.clear()
    eventually(world.settled)
    assert world.status()["backends"][0]["calls"] == world.instances()[0]["calls"] >= 1500
