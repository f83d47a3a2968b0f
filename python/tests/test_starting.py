"""Streams and async_exec start when they are called."""

import asyncio
import contextlib

import numpy as np
import pytest
from conftest import LARGE, SMALL, eventually, fails
from repositories import DECOUPLED, ONE
from test_calls import filled, x
from test_ownership import TOOLS

ENDLESS = {"count": 1 << 40}


async def collect(responses):
    async with contextlib.aclosing(responses):
        return [response async for response in responses]


def read(stream):
    return asyncio.run(collect(stream)) if hasattr(stream, "aclose") else list(stream)


@pytest.mark.parametrize("method", ["stream", "astream"])
def test_a_stream_has_the_inputs_of_when_it_was_called(world, method):
    stub = world.python("lab")
    model = world.connect("lab")
    start = getattr(model, method)

    def refill(size):
        array, streams = np.empty(size, np.uint8), []
        inputs = {"x": array}
        for value in range(3):
            array[:] = value
            streams.append(start(inputs, ["same"]))
        array[:] = 9
        inputs.clear()
        return streams

    def check(streams, size):
        assert [filled(read(stream)[0]["same"], size, value) for value, stream in enumerate(streams)] == [True] * 3

    for size in LARGE, LARGE, SMALL:  # at first the call has to wait for its plan
        check(refill(size), size)
    stub.kill()
    eventually(lambda: not world.instances() and not world.status()["backends"][0]["links"])
    streams = refill(LARGE)
    with fails("DEADLINE_EXCEEDED", "timed out"):
        read(start(x(1), timeout=0.01))
    world.python("lab")
    eventually(lambda: [instance["calls"] for instance in world.instances()] == [3])
    check(streams, LARGE)


@pytest.mark.parametrize("method", ["stream", "astream"])
def test_a_stream_copies_a_shared_input_unless_it_is_donated(world, method):
    world.serve("lab")
    model = world.connect("lab", budget=LARGE)
    start, array, streams = getattr(model, method), model.empty(LARGE, np.uint8), []  # the array is the whole budget
    for value in range(3):
        array[:] = value
        streams.append(start({"x": array}, ["next"]))
    array[:] = 9
    assert [filled(read(stream)[0]["next"], LARGE, value + 1) for value, stream in enumerate(streams)] == [True] * 3
    copied, _ = world.copied()
    assert filled(read(start({"x": array}, ["next"], donate=True))[0]["next"], LARGE, 10)
    assert world.copied()[0] == copied


def test_a_stream_that_was_never_read_can_be_closed_or_dropped(world):
    model = world.serve("count")

    def running():
        return world.instances()[0]["in_flight"]

    async def aclose(stream):
        await stream.aclose()

    for start, close in [
        (model.stream, lambda stream: stream.close()),
        (model.astream, lambda stream: asyncio.run(aclose(stream))),
    ]:
        stream = start(x(1), params=ENDLESS)
        eventually(lambda: running() == 1)
        close(stream)
        eventually(lambda: running() == 0)
        stream = start(x(1), params=ENDLESS)
        eventually(lambda: running() == 1)
        del stream
        eventually(lambda: running() == 0)


def test_a_stream_raises_its_failure_when_it_is_read(world):
    model = world.serve("lab")
    for start in model.stream, model.astream:
        for stream, why in [
            (start(x(1), "pid"), "list"),
            (start({"typo": [1]}), "no input 'typo'"),
            (start({"x": [300]}, ["pid"]), "tensor 'x'"),
        ]:
            with fails("INVALID_ARGUMENT", why):
                read(stream)
    model.close()
    stream = model.stream(x(1))
    with fails("FAILED_PRECONDITION", "closed"):
        next(stream)


def test_more_streams_than_the_budget_holds_wait_their_turn(world):
    world.python("lab")
    model = world.connect("lab", budget=2 * LARGE)
    streams = [model.stream(x(LARGE, value), ["same"]) for value in range(8)]
    assert [filled(read(stream)[0]["same"], LARGE, value) for value, stream in enumerate(streams)] == [True] * 8


# It ends no stream until it has two.
MEETING = """
senders = []

def execute(self, requests):
    self.senders.append(requests[0].get_response_sender())
    if asked(requests[0]) == "silent":
        while not requests[0].is_cancelled():
            time.sleep(0.002)
        self.senders.pop().send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
    elif len(self.senders) == 2:
        while self.senders:
            self.senders.pop().send(reply(y=np.uint8([2])), pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""
# The parameter "do" names the check to run. A failed assertion fails the call.
CHECKS = """
def answer(self, request):
    result = getattr(self, asked(request))()
    if asyncio.iscoroutine(result):
        asyncio.run(result)
    return reply()

def echo(self, value=1, **options):
    return self.request_to("echo", np.uint8([value]), **options)

async def refill(self):
    for size in 1, 1, 1 << 20:  # at first the link has to be opened
        array, futures = np.empty(size, np.uint8), []
        for value in range(3):
            array[:] = value
            futures.append(self.request_to("echo", array).async_exec())
        array[:] = 9
        responses = await asyncio.gather(*futures)
        assert [set(self.y_of(response)) for response in responses] == [{0}, {1}, {2}]
        turns = [json.loads(response.parameters())["turn"] for response in responses]
        assert turns == sorted(turns)

async def futures(self):
    done, waiting = await asyncio.wait([self.echo(value).async_exec() for value in (1, 2)])
    assert not waiting and {self.y_of(future.result())[0] for future in done} == {1, 2}
    task = asyncio.create_task(self.echo(3).async_exec(), name="named")
    assert task.get_name() == "named" and self.y_of(await task) == 3
    assert self.y_of(await asyncio.wait_for(self.echo(4).async_exec(), 100)) == 4
    assert await asyncio.create_task(asyncio.sleep(0, "other")) == "other"

def without_a_loop(self):
    assert self.y_of(asyncio.run(self.echo(5).async_exec())) == 5

async def overlap(self):
    async def one():
        responses = await self.request_to("meeting", np.uint8([1])).async_exec(decoupled=True)
        return [self.y_of(response)[0] for response in responses]

    assert await asyncio.gather(one(), one()) == [[2], [2]]

async def cancel(self):
    silent = self.request_to("meeting", np.uint8([1]), parameters={"do": "silent"})
    silent.async_exec(decoupled=True).cancel()
    (await silent.async_exec(decoupled=True)).cancel()
    await self.overlap()
"""
ECHO = """
turn = 0

def answer(self, request):
    self.turn += 1
    return reply({"turn": self.turn}, y=x_of(request))
"""
# Its event loop runs each request's `execute`, and is blocked by the `for`. One call starts a little after the other.
RELAY = """
arrivals, both = 0, asyncio.Event()

async def execute(self, requests):
    self.arrivals += 1
    if self.arrivals == 1:
        await self.both.wait()
    else:
        self.both.set()
        await asyncio.sleep(0.1)
    sender = requests[0].get_response_sender()
    for response in await self.request_to("meeting", requests[0].inputs()[0]).async_exec(decoupled=True):
        sender.send(response)
    sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""


def test_async_exec_is_a_running_future(repository):
    repository.add("echo", ECHO)
    repository.add("meeting", MEETING, DECOUPLED)
    repository.add("relay", TOOLS + RELAY, DECOUPLED)
    repository.add("checks", TOOLS + CHECKS)
    model, relay = repository.serve("checks"), repository.world.connect("relay", wait=100)
    assert not repository.not_ready("--wait", "60s")
    for check in "refill", "futures", "without_a_loop", "overlap", "cancel":
        model.call(ONE, params={"do": check}, timeout=100)
    streams = [relay.stream(ONE, timeout=100) for _ in range(2)]
    assert [[response["y"][0] for response in stream] for stream in streams] == [[2], [2]]
    eventually(repository.world.settled)
