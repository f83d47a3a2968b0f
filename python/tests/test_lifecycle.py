import gc
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import models
import pytest
import tensorduct
from conftest import LARGE, ROOT, SMALL, eventually, fails
from test_calls import filled, x


@pytest.fixture
def pool():
    with ThreadPoolExecutor() as executor:
        yield executor


def test_connect_says_what_is_missing(world):
    with fails("UNAVAILABLE", "no daemon is running"):
        tensorduct.connect("lab", socket=world.socket + "x", wait=0.3)
    world.status()
    with fails("UNAVAILABLE", "'lab' has no running instance"):
        world.connect("lab", wait=2)
    with fails("INVALID_ARGUMENT", "empty"):
        world.connect("")


def test_a_dead_stub_fails_its_calls_and_its_successor_serves(pool, world):
    stub = world.python("lab")
    model = world.connect("lab")
    blocked = pool.submit(model.call, x(LARGE), params={"do": "block"})
    eventually(lambda: world.instances()[0]["in_flight"])
    stub.kill()
    with fails("UNAVAILABLE", f"pid {stub.pid}", "died"):
        blocked.result()
    successor = world.python("lab")
    assert model.call(x(LARGE))["pid"] == successor.pid


def test_a_handle_follows_a_model_whose_declaration_changes(world):
    stub = world.python("lab")
    model = world.connect("lab")
    stub.terminate()
    assert stub.wait() == 0
    declaration = "tensorduct.model(name='lab', inputs={'z': 'INT8'}, outputs={'y': 'INT8'})(lambda z: -z)"
    world.start(sys.executable, "-c", f"import tensorduct; {declaration}.serve()")
    assert model.call({"z": 3}) == {"y": -3}


def test_links_outlive_the_daemon(world):
    model = world.serve("lab")
    model.call(x(SMALL))
    world.daemon.kill()
    world.daemon.wait()
    assert filled(model.call(x(LARGE))["next"], LARGE, 2)
    with fails("DEADLINE_EXCEEDED"):
        model.call(x(SMALL), ["pid"], timeout=0.1)
    world.start_daemon()
    assert model.call(x(SMALL), ["pid"]).keys() == {"pid"}
    assert world.instances()[0]["links"][0]["calls"] == 3


def test_sigterm_lets_calls_finish(pool, world):
    stub = world.python("lab")
    model = world.connect("lab")
    model.call(x(SMALL))
    slow = pool.submit(model.call, x(LARGE), params={"do": "sleep"})
    eventually(lambda: slow.done() or world.instances()[0]["in_flight"])
    stub.terminate()
    assert filled(slow.result()["next"], LARGE, 2)
    assert stub.wait() == 0


def test_a_busy_instance_is_passed_over(pool, world):
    pids = {world.python("lab").pid for _ in range(2)}
    model = world.connect("lab")
    eventually(lambda: len(world.status()["backends"][0]["links"]) == 2)
    blocked = pool.submit(model.call, x(SMALL), params={"do": "block"})
    eventually(lambda: any(instance["in_flight"] for instance in world.instances()))
    (busy,) = (instance["pid"] for instance in world.instances() if instance["in_flight"])
    assert {int(model.call(x(SMALL), ["pid"])["pid"]) for _ in range(5)} == pids - {busy}
    model.close()
    with fails("FAILED_PRECONDITION", "closed"):
        blocked.result()
    with fails("FAILED_PRECONDITION", "closed"):
        model.call(x(SMALL))


def test_a_conflicting_declaration_is_refused(world):
    world.serve("lab")
    with fails("ALREADY_EXISTS", "must declare the same"):
        tensorduct.model(name="lab", inputs={}, outputs={})(lambda: None).serve(socket=world.socket)


def test_nothing_is_left_after_closing(world):
    def resources():
        gc.collect()
        return (
            len(os.listdir("/proc/self/fd")),
            Path("/proc/self/maps").read_text().count("memfd:tensorduct"),
            threading.active_count(),
        )

    def run():
        stop = threading.Event()
        with ThreadPoolExecutor(1) as thread:
            served = thread.submit(models.lab.serve, socket=world.socket, stop=stop)
            with tensorduct.connect("lab", socket=world.socket) as model:
                assert filled(model.call(x(LARGE))["next"], LARGE, 2)
            stop.set()
            served.result()

    run()  # the sweeper's thread stays for good
    eventually(lambda: resources()[1] == 0)
    before = resources()
    for _ in range(3):
        run()
    eventually(lambda: all(now <= then for now, then in zip(resources(), before, strict=True)))


def test_the_examples(world):
    world.start(sys.executable, ROOT / "examples/python/stub.py")
    for backend in [sys.executable, ROOT / "examples/python/backend.py"], world.build("examples/backend"):
        assert b"[0 2 4 6] ... 1998" in world.start(*backend, stdout=subprocess.PIPE).communicate()[0]


def test_the_benchmark_has_rows_for_python(world):
    flags = """--json --case handoff,touched --transport python,python-triton-api,python-python
        --size 64,1MiB --duration 1ms --python"""
    output = subprocess.run(
        [*world.build("cmd/tensorduct"), "bench", *flags.split(), sys.executable], capture_output=True, check=True
    )
    assert output.stdout.count(b'"transport": "python"') == output.stdout.count(b'"transport": "python-python"') == 4
    assert output.stdout.count(b'"transport": "python-triton-api"') == 2


def test_a_closed_handle_gives_its_descriptors_back_with_no_collection(world):
    world.go("lab-stub")

    def use():
        with tensorduct.connect("lab", socket=world.socket) as model:
            model.call(x(LARGE, 1))

    def segments():
        return sum("memfd:" in os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd"))

    gc.collect()
    before = segments()
    gc.disable()
    try:
        use()
        eventually(lambda: segments() <= before)
    finally:
        gc.enable()
