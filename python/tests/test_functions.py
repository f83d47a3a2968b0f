"""Batches, async def, objects, serving in the background, futures and windows. The models run in this process."""

import asyncio
import concurrent.futures
import contextlib
import itertools
import os
import sys
import threading
import weakref

import numpy as np
import pytest
import tensorduct as td
from conftest import LARGE, eventually, fails

NUMBERS = {"inputs": {"x": "INT64"}, "outputs": {"y": "INT64"}}


@pytest.fixture
def serve(world):
    def serve(stub, name):
        world.cleanup.enter_context(stub.start(socket=world.socket))
        return world.connect(name)

    return serve


@pytest.mark.parametrize("is_async", [False, True])
def test_calls_share_a_batch_and_each_gets_its_own_rows(serve, is_async):
    seen = []

    def plain(x, text, call):
        seen.append(len(x))
        for one, rows in zip(call.calls, call.rows, strict=True):
            one.response_params["tag"] = f"{one.id} has {rows.stop - rows.start}"
        call.response_params["size"] = len(x)
        y = call.empty(x.shape, x.dtype)
        y[:] = 2 * x
        return {"y": y, "loud": [item.upper() for item in text]}

    async def awaiting(x, text, call):
        await asyncio.sleep(0)
        return plain(x, text, call)

    tensors = {"inputs": {"x": td.Spec("INT64", [-1, 2]), "text": bytes}, "outputs": {"y": "INT64", "loud": bytes}}
    declare = td.model(**tensors, name="m", max_batch=6, max_delay=60)
    model = serve(declare(awaiting if is_async else plain), "m")
    futures = {
        rows: model.submit({"x": np.full((rows, 2), rows), "text": ["abc"[rows - 1]] * rows}, wanted, id=f"call {rows}")
        for rows, wanted in ((1, ["y"]), (2, None), (3, None))
    }
    for rows, future in futures.items():
        assert future.result()["y"].tolist() == [[2 * rows] * 2] * rows
        assert future.result().params == {"tag": f"call {rows} has {rows}", "size": 6}
    assert list(futures[1].result()) == ["y"]
    assert futures[3].result()["loud"].tolist() == [b"C"] * 3
    assert seen == [6]
    with fails("INVALID_ARGUMENT", "7"):
        model.call({"x": np.zeros((7, 2), np.int64), "text": ["a"] * 7})


def test_a_batch_has_only_calls_with_the_same_inputs(serve):
    @td.model(
        inputs={"x": "BF16", "extra": td.Spec("INT64", optional=True)},
        outputs={"y": "BF16", "had": "BOOL"},
        max_batch=2,
        max_delay=60,
    )
    def m(x, extra=None):
        return {"y": x, "had": [extra is not None] * len(x)}

    model = serve(m, "m")
    arrays = [model.empty((1, 3), "BF16") for _ in range(4)]
    futures = []
    for i, x in enumerate(arrays):
        x.view(np.uint16)[:] = i
        futures.append(model.submit({"x": x} | ({"extra": [0]} if i >= 2 else {})))
    assert [future.result()["had"].item() for future in futures] == [False, False, True, True]
    assert [future.result()["y"].tobytes() for future in futures] == [x.tobytes() for x in arrays]


def test_wrong_rows_fail_the_batch_and_a_lone_call_is_not_copied(world, serve):
    @td.model(**NUMBERS, max_batch=4)
    def m(x, call):
        return np.zeros(5, np.int64) if x.ndim == 1 else call.empty((1, LARGE), np.int64)

    model = serve(m, "m")
    assert model.call({"x": [[1]]})["y"].shape == (1, LARGE)
    assert world.copied()[1] < LARGE
    with fails("INTERNAL", "'y' has 5 rows, but the batch has 2"):
        model.call({"x": [1, 2]})


def test_wrong_declarations_are_named():
    def generator(x):
        yield x

    for options, function, reason in [
        ({"max_batch": -1}, abs, "max_batch must be"),
        ({"max_delay": 1}, abs, "needs max_batch"),
        ({"max_batch": 2}, generator, "cannot share a batch"),
        ({"max_batch": 2, "inputs": {"x": td.Spec("FP32", [3])}}, lambda x: x, "must start with -1"),
        ({"max_concurrency": 2}, lambda x: x, "is for an async def"),
        ({}, type("Mute", (), {}), "needs a method __call__"),
        ({}, type("Deaf", (), {"__call__": lambda self: 0}), "cannot take the inputs"),
    ]:
        with fails("INVALID_ARGUMENT", reason):
            td.model(**NUMBERS | options)(function)
    with fails("INVALID_ARGUMENT", "is not a class"):
        td.model(**NUMBERS)(lambda x: x).bind(1)


def test_an_async_object_runs_calls_together_up_to_its_limit(serve):
    @td.model(**NUMBERS, max_concurrency=3)
    class Meeting:
        def __init__(self, size):
            self.loop, self.size = asyncio.get_running_loop(), size
            self.waiting, self.present = [], 0

        async def __call__(self, x):
            assert asyncio.get_running_loop() is self.loop
            self.present += 1
            present, mine = self.present, self.loop.create_future()
            self.waiting.append(mine)
            if len(self.waiting) == self.size:
                while self.waiting:
                    self.waiting.pop().set_result(None)
            await mine
            self.present -= 1
            if x < 0:
                raise ValueError("negative")
            return [x, present]

    model = serve(Meeting.bind(size=3), "Meeting")
    failing, *futures = [model.submit({"x": x}) for x in range(-1, 11)]
    results = np.array([future.result()["y"] for future in futures])
    assert results[:, 0].tolist() == list(range(11))
    assert results[:, 1].max() == 3
    with fails("INTERNAL", "ValueError: negative"):
        failing.result()


@pytest.mark.parametrize("kind", ["function", "batch", "generator"])
def test_an_async_result_is_sent_before_another_call_can_refill_it(serve, kind):
    scratch = np.empty((2, 1000), np.int64)

    async def function(x):
        await asyncio.sleep(0.005)
        scratch[: len(x)] = x
        return scratch[: len(x)]

    async def generator(x):
        for _ in range(3):
            yield await function(x)

    declare = td.model(**NUMBERS, name="m", max_batch=2 if kind == "batch" else 0)
    model = serve(declare(generator if kind == "generator" else function), "m")
    streams = [model.stream({"x": [[i]]}) for i in range(40)]
    values = [{value for response in stream for value in response["y"].flat} for stream in streams]
    assert values == [{i} for i in range(40)]


def test_async_calls_may_together_fill_more_than_the_budget(world):
    @td.model(inputs={"x": "UINT8"}, outputs={"y": "UINT8"})
    class Crowd:
        def __init__(self):
            self.present, self.turns = 0, asyncio.Semaphore(0)

        async def __call__(self, x, call):
            y = call.empty(LARGE, np.uint8)
            self.present += 1
            if self.present == 40:
                self.turns.release()
            await self.turns.acquire()
            asyncio.get_running_loop().call_later(0.005, self.turns.release)
            y[:] = x
            return y

    async def ask(x):
        y = (await model.acall({"x": x}, timeout=30))["y"]
        return y.min(), y.max()

    async def ask_all():
        return await asyncio.gather(*map(ask, range(40)))

    with Crowd.start(socket=world.socket, budget=8 * LARGE):
        model = world.connect("Crowd")
        assert asyncio.run(ask_all()) == [(x, x) for x in range(40)]


def test_cancelling_a_future_cancels_the_models_task(serve):
    started, cancelled = threading.Event(), threading.Event()

    @td.model(**NUMBERS)
    async def m(x):
        started.set()
        try:
            await asyncio.sleep(x.item())
        except asyncio.CancelledError:
            cancelled.set()
            raise
        return x

    model = serve(m, "m")
    future = model.submit({"x": 600})
    assert started.wait(60)
    assert future.cancel()
    assert cancelled.wait(60)
    assert concurrent.futures.wait([future], 60).done == {future}
    with fails("DEADLINE_EXCEEDED"):
        model.submit({"x": 600}, timeout=0.05).result()
    with fails("INVALID_ARGUMENT", "'z'"):
        model.submit({"z": 0}).result()
    assert model.submit({"x": 0}).result()["y"] == 0
    unanswered = model.submit({"x": 600})
    model.close()
    with fails("FAILED_PRECONDITION", "closed"):
        unanswered.result()


def test_futures_outlive_a_callback_that_exits_and_fail_in_a_forked_child(serve):
    may_answer, called_back = threading.Event(), []
    model = serve(td.model(**NUMBERS, name="m")(lambda x: may_answer.wait(60) * x), "m")
    future = model.submit({"x": 1})
    future.add_done_callback(called_back.append)
    future.add_done_callback(lambda _: sys.exit())
    child = os.fork()
    if child == 0:
        try:
            os._exit(0 if "forked" in str(future.exception(0)) and not called_back else 1)
        finally:
            os._exit(2)
    may_answer.set()
    assert os.waitpid(child, 0)[1] == 0
    assert future.result(60)["y"] == 1
    assert model.submit({"x": 2}).result(60)["y"] == 2


def test_an_async_generator_is_one_task_that_is_closed_with_its_stream(serve):
    closed = threading.Event()

    @td.model(**NUMBERS)
    async def m(x):
        task = asyncio.current_task()
        try:
            for i in range(x.item()):
                await asyncio.sleep(0)
                assert asyncio.current_task() is task
                yield i
        finally:
            closed.set()

    model = serve(m, "m")
    endless = model.stream({"x": 10**9})
    assert next(endless)["y"] == 0
    endless.close()
    assert closed.wait(60)
    streams = [model.stream({"x": 40}) for _ in range(3)]
    assert [[response["y"].item() for response in stream] for stream in streams] == [list(range(40))] * 3


def test_starting_again_replaces_the_function_and_even_its_tensors(world):
    first = td.model(**NUMBERS, name="cell")(lambda x: x + 1).start(socket=world.socket)
    model = world.connect("cell")
    assert model.call({"x": 1})["y"] == 2
    second = td.model(**NUMBERS, name="cell")(lambda x: x + 2).start(socket=world.socket)
    assert not first.running
    assert {model.call({"x": 1})["y"].item() for _ in range(20)} == {3}
    with td.model(inputs={}, outputs={"z": "FP32"}, name="cell")(lambda: 0.5).start(socket=world.socket) as third:
        assert world.connect("cell").call({})["z"] == 0.5
        assert third.running and not second.running
    eventually(lambda: not world.instances())


@pytest.mark.parametrize("window", [1, 3, None, 100])
def test_a_generator_runs_ahead_by_its_window(serve, window):
    made = {}

    @td.model(**NUMBERS)
    def m(x):
        for made[x.item()] in itertools.count(1):
            yield made[x.item()]

    model = serve(m, "m")
    stream = model.stream({"x": 0}, window=window)
    eventually(lambda: made.get(0) == (window or 16))
    assert len(list(itertools.islice(model.stream({"x": 1}), 50))) == 50  # so the first stream has had its chances
    assert made[0] == (window or 16)
    assert [response["y"].item() for response in itertools.islice(stream, 300)] == list(range(1, 301))
    for wrong in 0, 5000, "wide":
        with fails("INVALID_ARGUMENT", "window"):
            next(model.stream({"x": 0}, window=wrong))


@pytest.mark.parametrize("window", [1, 100])
def test_a_go_stub_keeps_to_a_window(world, window):
    world.start(*world.build("python/tests/testdata/ticker"))
    model = world.connect("ticker")
    stream = model.stream({}, window=window)

    def sent():
        return next(model.stream({}, params={"ask": True}))["sent"].item()

    eventually(lambda: sent() == window)
    assert {sent() for _ in range(20)} == {window}
    assert [response["sent"].item() for response in itertools.islice(stream, 300)] == list(range(300))


def fresh(call):
    scratch = np.zeros(1)
    address = weakref.ref(scratch)  # as a library might hold
    for i in range(4):
        address().fill(i)
        y = call.empty(LARGE, np.uint8)
        half = y[: LARGE // 2]
        y[:] = half[:] = i
        outputs = {"y": y}
        yield outputs


def delegating(call):
    yield from fresh(call)


async def fresh_async(call):
    for i in range(4):
        y = call.empty(LARGE, np.uint8)
        y[:] = i
        yield y


def fresh_as_a_view_in_a_dict(call):
    for i in range(4):
        whole = call.empty(LARGE + 64, np.uint8)
        whole[:] = i
        part = whole[:LARGE]
        outputs = {"y": part}
        yield outputs


def read_within_the_expression_that_yields(call):
    for i in range(4):
        y = call.empty(LARGE, np.uint8)
        y[:] = i
        assert np.full_like(y, (yield y) or 0).size == LARGE


def refilled(call):
    y = call.empty(LARGE, np.uint8)
    for i in range(4):
        y[:] = i
        yield y


def sometimes_refilled(call):
    for i in range(4):
        if i % 2 == 0:
            y = call.empty(LARGE, np.uint8)
        y[:] = i
        yield y


def refilled_in_a_handler(call):
    for i in 0, 2:
        y = call.empty(LARGE, np.uint8)
        y[:] = i
        try:
            yield y
            y = 1 // 0
        except ZeroDivisionError:
            y += 1
        yield y


def refilled_by_a_closure(call):
    def fill(value):
        y[:] = value
        return y

    y = call.empty(LARGE, np.uint8)
    for i in range(4):
        yield fill(i)


def refilled_through_an_alias(call):
    kept = [call.empty(LARGE, np.uint8)]
    for i in range(4):
        y = kept[0]
        y[:] = i
        yield y


def test_a_yielded_array_is_copied_only_if_the_generator_may_use_it_again(world):
    uncopied = [fresh, delegating, fresh_async, fresh_as_a_view_in_a_dict]
    copied = [refilled, sometimes_refilled, refilled_in_a_handler, refilled_by_a_closure, refilled_through_an_alias]
    copied += [read_within_the_expression_that_yields]
    for generator in uncopied + copied:
        with contextlib.ExitStack() as stack:
            stack.enter_context(td.model(inputs={}, outputs={"y": "UINT8"})(generator).start(socket=world.socket))
            responses = list(world.connect(generator.__name__).stream({}))
            assert [(r["y"].min(), r["y"].max()) for r in responses] == [(i, i) for i in range(4)], generator
            assert generator in copied or world.copied()[1] == 0, generator


def test_a_mistyped_name_lists_the_models(world, serve):
    for name in "scale", "shift":
        serve(td.model(**NUMBERS, name=name)(lambda x: x), name)

    def is_told():
        with pytest.raises(td.Error) as caught:
            td.connect("scael", socket=world.socket, wait=0.2)
        return str(caught.value).endswith('has no running instance; the running models are "scale", "shift"')

    eventually(is_told)
