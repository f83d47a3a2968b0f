"""What is Python's own in topics. tests/topics has the rules that all languages share."""

import asyncio
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
import tensorduct as td
from conftest import LARGE, ROOT, SMALL, eventually, fails
from test_calls import filled


@pytest.fixture(autouse=True)
def default_socket(world, monkeypatch):
    monkeypatch.setenv("TENSORDUCT_SOCKET", world.socket)


def frame_of(publisher, value, size=LARGE):
    frame = publisher.empty(size, np.uint8)
    frame[:] = value
    return frame


def copied(world):
    return sum(publisher["copied_bytes"] for topic in world.status()["topics"] for publisher in topic["publishers"])


def test_values_take_their_own_datatypes_and_arrive_read_only():
    swapped = np.arange(2000, dtype=">i4").reshape(40, 50).T
    sent = {"n": 5, "ratio": [0.5], "flag": True, "text": ["é", b"a\0"], "name": "x", "swapped": swapped}
    with td.subscribe("t") as subscriber, td.publish("t") as publisher:
        assert publisher.subscribers == 1
        publisher.send(sent, params={"at": 1.5})
        publisher.send({})
        message = subscriber.receive()
        assert {name: (array.dtype.name, array.tolist()) for name, array in message.items()} == {
            "n": ("int64", 5),
            "ratio": ("float64", [0.5]),
            "flag": ("bool", True),
            "text": ("object", ["é".encode(), b"a\0"]),
            "name": ("object", b"x"),
            "swapped": ("int32", swapped.tolist()),
        }
        assert message.params == {"at": 1.5} and not any(array.flags.writeable for array in message.values())
        assert next(subscriber) == {}


def test_an_array_from_empty_is_given_away_and_a_received_array_can_be_passed_on(world):
    with td.subscribe("t") as subscriber, td.publish("t") as publisher:
        whole = frame_of(publisher, 7)
        earlier = whole[:]
        publisher.send({"x": whole[1:]})
        assert not whole.flags.writeable
        with fails("INVALID_ARGUMENT", "donated"):
            publisher.send({"x": earlier})
        received = subscriber.receive()["x"]
        for _ in range(2):
            publisher.send({"again": received, "mask": frame_of(publisher, 1)})
            assert filled(subscriber.receive()["again"], LARGE - 1, 7)
        assert copied(world) == 0
        own = np.ones(LARGE, np.uint8)
        publisher.send({"x": own})
        own[:] = 2
        assert filled(subscriber.receive()["x"], LARGE, 1)


def test_a_read_only_view_gives_its_array_away_and_a_read_only_array_goes_to_many_topics(world):
    with td.subscribe("t") as subscriber, td.publish("t") as publisher, td.publish("t") as second:
        frame = frame_of(publisher, 1)
        publisher.send({"x": np.broadcast_to(frame, (1, LARGE))})
        with pytest.raises(ValueError, match="read-only"):
            frame[:] = 2
        assert filled(subscriber.receive()["x"][0], LARGE, 1)
        frame = frame_of(publisher, 3)
        frame.flags.writeable = False
        for end in publisher, second:
            end.send({"x": frame})
            assert filled(subscriber.receive()["x"], LARGE, 3)
        assert copied(world) == 0


def test_a_timeout_changes_nothing():
    with td.subscribe("t", depth=1) as subscriber, td.publish("t", budget=3 * LARGE) as publisher:
        with fails("DEADLINE_EXCEEDED", "no message"):
            subscriber.receive(0.01)
        publisher.send({"x": frame_of(publisher, 1)}, timeout=0)
        frame = frame_of(publisher, 2)
        with fails("DEADLINE_EXCEEDED", "is full"):
            publisher.send({"x": frame}, timeout=0.01)
        with fails("DEADLINE_EXCEEDED", "no room"):
            publisher.send({"x": np.zeros(2 * LARGE, np.uint8)}, timeout=0.01)
        frame[:] = 3
        assert filled(subscriber.receive()["x"], LARGE, 1)
        publisher.send({"x": frame})
        assert filled(subscriber.receive()["x"], LARGE, 3)


def test_misuse_is_named(world):
    for options in {"depth": 0}, {"depth": 1025}, {"when_full": "block"}, {"wait": "long"}:
        with fails("INVALID_ARGUMENT", *options):
            td.subscribe("t", **options)
    for start in td.publish, td.subscribe:
        with fails("INVALID_ARGUMENT", "empty"):
            start("")
        with fails("UNAVAILABLE", "no daemon is running"):
            start("t", socket=world.socket + "x", wait=0.1)
    with td.subscribe("t") as subscriber, td.publish("t") as publisher:
        for tensors, why in [(np.ones(1), "must be a dict"), ({"x": None}, "'x'"), ({"x": [[1], [1, 2]]}, "'x'")]:
            with fails("INVALID_ARGUMENT", why):
                publisher.send(tensors)
    for use in subscriber.receive, lambda: publisher.send({"x": 1}), lambda: publisher.empty(LARGE, "UINT8"):
        with fails("FAILED_PRECONDITION", "closed"):
            use()


def test_an_interrupt_or_another_threads_close_ends_a_wait(world):
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    world.cleanup.callback(signal.signal, signal.SIGVTALRM, previous)
    with td.subscribe("t", depth=1) as subscriber, td.publish("t") as publisher:
        for wait in subscriber.receive, lambda: [publisher.send({"n": n}) for n in range(2)]:
            with pytest.raises(KeyboardInterrupt):
                world.start("sh", "-c", f"sleep 0.1; kill -VTALRM {os.getpid()}")
                wait()
        assert next(subscriber)["n"] == 0
        threading.Timer(0.05, subscriber.close).start()
        assert list(subscriber) == []


def test_one_event_loop_runs_both_ends_at_the_budget():
    async def send(publisher, values):
        for value in values:
            frame = await publisher.aempty(LARGE, np.uint8)
            frame[:] = value
            await publisher.asend({"x": frame})
            del frame
            await publisher.asend({"x": np.full(LARGE, value, np.uint8)})

    async def read(subscriber, seen):
        async for message in subscriber:
            seen.append(int(message.pop("x")[-1]))
            if len(seen) == 120:
                subscriber.close()

    async def main():
        seen = []
        async with await td.asubscribe("t", depth=2) as subscriber, await td.apublish("t", budget=3 * LARGE) as end:
            senders = [send(end, range(first, 60, 4)) for first in range(4)]
            await asyncio.gather(read(subscriber, seen), read(subscriber, seen), *senders)
        return seen

    assert sorted(asyncio.run(main())) == sorted([*range(60)] * 2)


def test_a_task_that_is_cancelled_or_gives_up_loses_nothing(world):
    async def main():
        for start in td.apublish, td.asubscribe:
            with fails("UNAVAILABLE", "no daemon is running"):
                await start("t", socket=world.socket + "x", wait=0.1)
        subscriber, publisher = await td.asubscribe("t", depth=1), await td.apublish("t")
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(anext(subscriber), 0.01)
        await publisher.asend({"n": 1})
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(publisher.asend({"n": 2}), 0.01)
        first, _ = await asyncio.gather(anext(subscriber), publisher.asend({"n": 3}))
        assert [first["n"], (await anext(subscriber))["n"]] == [1, 3]

        short = await td.apublish("other", budget=LARGE, wait=0.2)
        held = await short.aempty(LARGE, np.uint8)
        with fails("RESOURCE_EXHAUSTED", "no room"):
            await short.aempty(held.shape, np.uint8)

    asyncio.run(main())


def test_a_forked_child_can_publish_and_leaves_the_subscriber_to_its_parent():
    def in_child():
        assert list(subscriber) == []
        assert publisher.subscribers == 1
        publisher.send({"x": frame_of(publisher, 1, SMALL)})
        publisher.close()
        assert publisher.subscribers == 0

    with td.subscribe("t") as subscriber, td.publish("t") as publisher:
        child = multiprocessing.get_context("fork").Process(target=in_child)
        child.start()
        child.join()
        assert child.exitcode == 0 and filled(subscriber.receive()["x"], SMALL, 1)
        publisher.send({"x": frame_of(publisher, 2)})
        assert filled(subscriber.receive()["x"], LARGE, 2)


def test_ends_that_are_dropped_leave_the_topic(world):
    subscriber = td.subscribe("t")
    td.publish("t").send({"x": np.ones(LARGE, np.uint8)})
    kept = subscriber.receive()["x"]
    del subscriber
    eventually(lambda: not world.status().get("topics"))
    assert filled(kept, LARGE, 1)


def test_the_camera_example(world, tmp_path):
    def start(name, *args):
        return world.start(sys.executable, ROOT / "examples/camera" / name, *args, stdout=subprocess.PIPE, text=True)

    detector, recorder = start("detector.py"), start("recorder.py", tmp_path / "film.npy")
    assert [detector.stdout.readline(), recorder.stdout.readline()] == ["watching\n", "recording\n"]
    camera = start("camera.py", "20")
    assert recorder.stdout.read() == "saved 20 frames\n"
    assert [(frame[55, :, 0] > 128).argmax() for frame in np.load(tmp_path / "film.npy")] == list(range(20))
    found = [tuple(map(int, re.findall(r"\d+", line))) for line in detector.stdout]
    assert all(left == 10 * number for number, left, _ in found)
    assert found[-1] == (19, 190, 20 - len(found))
    assert [process.wait() for process in (camera, detector, recorder)] == [0, 0, 0]
