"""A handle in an event loop, which it never blocks."""

import asyncio
import gc
import itertools
import os
import threading

import numpy as np
import pytest
import tensorduct
from conftest import LARGE, SMALL, fails
from test_calls import filled, x


def test_aconnect_lets_other_tasks_run_while_it_waits(world):
    async def main():
        connecting = asyncio.create_task(tensorduct.aconnect("lab", socket=world.socket, wait=None))
        with fails("UNAVAILABLE", "gave up"):
            await tensorduct.aconnect("lab", socket=world.socket, wait=0.05)
        assert not connecting.done()
        world.python("lab")
        async with await connecting as model:
            assert filled((await model.acall(x(SMALL)))["next"], SMALL, 2)
        with fails("FAILED_PRECONDITION", "closed"):
            await model.acall(x(SMALL))

    asyncio.run(main())


@pytest.mark.parametrize("shape, dtype", [(LARGE, "UINT8"), ((2, LARGE // 2), np.uint8)])
def test_at_the_budget_aempty_waits_for_the_tasks_that_hold_the_memory(world, shape, dtype):
    world.serve("lab")
    model = world.connect("lab", budget=2 * LARGE, wait=None)

    async def task(value):
        array = await model.aempty(shape, dtype)
        assert array.shape == np.empty(shape).shape and array.dtype == np.uint8
        array[:] = value
        await asyncio.sleep(0.001)
        response = await model.acall({"x": array.reshape(-1)}, ["next"], donate=True)
        return filled(response["next"], LARGE, value + 1)

    async def main():
        return await asyncio.gather(*map(task, range(20)))

    assert all(asyncio.run(main()))
    assert world.copied()[0] == 0


def test_aempty_gives_up_or_is_cancelled(world):
    world.serve("lab")
    model = world.connect("lab", budget=LARGE, wait=0.2)

    async def main():
        held = await model.aempty(LARGE, "UINT8")
        with fails("RESOURCE_EXHAUSTED", "still referenced"):
            await model.aempty(LARGE, "UINT8")
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(model.aempty(LARGE, "UINT8"), 0.001)
        del held
        assert (await model.aempty(LARGE, "UINT8")).size == LARGE

    asyncio.run(main())


def test_a_task_that_calls_without_pause_starves_no_other(world):
    model, turns = world.serve("lab"), []

    async def task(name):
        for _ in range(200):
            await model.acall(x(SMALL), ["next"])
            turns.append(name)

    async def main():
        calling = asyncio.create_task(task("calls"))
        while not calling.done():
            turns.append("other")
            await asyncio.sleep(0)

    asyncio.run(main())
    assert ("calls", "calls") not in set(itertools.pairwise(turns))


def test_a_loop_sleeps_on_one_descriptor_and_closes_it(world):
    model = world.serve("lab")
    model.call(x(LARGE))

    class CountingLoop(asyncio.SelectorEventLoop):
        timers = 0

        def call_at(self, *args, **options):
            self.timers += 1
            return super().call_at(*args, **options)

    async def main():
        await asyncio.gather(*(model.acall(x(SMALL), params={"do": do}) for do in ("sleep", "", "")))

    gc.collect()
    before = len(os.listdir("/proc/self/fd")), threading.active_count()
    loop = CountingLoop()
    loop.run_until_complete(main())
    loop.close()
    assert loop.timers == 0
    assert len(os.listdir("/proc/self/fd")) <= before[0] and threading.active_count() <= before[1]
