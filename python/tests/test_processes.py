"""The package as one part of a user's process: importing it, forks, pickles, signals, and idleness."""

import gc
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import grpc
import numpy as np
import pytest
import tensorduct
from conftest import LARGE, SMALL, eventually, fails
from repositories import ONE
from test_calls import filled, x

WITHOUT_GRPC = "import sys; sys.modules['grpc'] = sys.modules['google'] = None\n"


def run(program, world=None):
    """Returns what a program prints, in a new interpreter whose warnings are errors."""
    environment = os.environ | ({"TENSORDUCT_SOCKET": world.socket} if world else {})
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
    command = sys.executable, "-Werror::ResourceWarning", "-c", program
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_importing_changes_nothing():
    program = """
        import ctypes, os, signal, sys, threading, numpy

        def state():
            status = open("/proc/self/status").read().splitlines()
            variables = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ")
            return (
                [line for line in status if line.startswith(("Threads", "SigBlk", "SigIgn", "SigCgt"))],
                list(iter(iter(variables).__next__, None)),
                sorted(os.listdir("/proc/self/fd")),
            )

        def register(**_):
            assert "tensorduct" not in sys._getframe(1).f_globals["__name__"]

        os.register_at_fork = register
        before = state()
        import tensorduct
        assert state() == before, (state(), before)
        print(sorted(sys.modules.keys() & {"asyncio", "grpc", "google", "ml_dtypes"}))
    """
    assert run(textwrap.dedent(program)) == "[]"


def test_a_code_is_grpcs_own_wherever_that_is_installed():
    with pytest.raises(tensorduct.Error) as caught:
        tensorduct.Spec("FP33")
    for error in caught.value, pickle.loads(pickle.dumps(caught.value)):
        assert error.code is grpc.StatusCode.INVALID_ARGUMENT is tensorduct.StatusCode.INVALID_ARGUMENT
        assert error.args == (error.code, error.message)
    listing = "import tensorduct; print([(code.name, code.value) for code in tensorduct.StatusCode])"
    assert run(WITHOUT_GRPC + listing) == str([(code.name, code.value) for code in grpc.StatusCode])


def test_a_code_can_be_read_with_no_descriptor_left_to_import_grpc():
    program = """
        import resource, tensorduct as td

        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
        try:
            td.connect("lab", socket="/dev/null/none")
        except td.Error as error:
            failure, early = error, error.code
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        import grpc
        assert failure.code is grpc.StatusCode.RESOURCE_EXHAUSTED
        print(early == failure.code, early in {failure.code}, early == grpc.StatusCode.OK)
    """
    assert run(textwrap.dedent(program)) == "True True False"


def test_both_roles_work_without_grpc(world):
    program = """
        import pickle, threading, tensorduct as td

        @td.model(inputs={}, outputs={})
        def refuse():
            raise td.Error(td.StatusCode.OUT_OF_RANGE, "too far")

        threading.Thread(target=refuse.serve, daemon=True).start()
        try:
            td.connect("refuse").call({})
        except td.Error as error:
            assert error.code is td.StatusCode.OUT_OF_RANGE is pickle.loads(pickle.dumps(error.code))
            print(error)
    """
    assert run(WITHOUT_GRPC + textwrap.dedent(program), world) == "too far"


def use_in_worker(model, array, value):
    assert filled(model.call({"x": array})["next"], array.size, 8)
    for size in SMALL, LARGE:
        own = model.empty(size, np.uint8)
        own[:] = value
        assert filled(model.call({"x": own}, donate=True)["next"], size, value + 1)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_handle_works_in_another_process(world, method):
    """As in a DataLoader, whose workers each get the dataset."""
    model = world.serve("lab")
    array = model.empty(LARGE, np.uint8)
    array[:] = 7
    context = multiprocessing.get_context(method)
    workers = [context.Process(target=use_in_worker, args=(model, array, value)) for value in range(2)]
    for worker in workers:
        worker.start()
    use_in_worker(model, array, 50)
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0]
    use_in_worker(model, array, 60)


def test_a_stream_stays_its_parents(world):
    model = world.serve("count")
    stream = model.stream(x(SMALL), params={"count": 100})
    next(stream)

    def read():
        with fails("FAILED_PRECONDITION", "forked"):
            list(stream)
        assert len(list(model.stream(x(SMALL), params={"count": 3}))) == 3

    child = multiprocessing.get_context("fork").Process(target=read)
    child.start()
    child.join()
    assert child.exitcode == 0
    assert [response["n"][0] for response in stream] == list(range(1, 100))


def test_a_pickled_handle_keeps_its_settings(world, monkeypatch):
    world.serve("lab")
    monkeypatch.setenv("TENSORDUCT_SOCKET", world.socket)
    pickled = pickle.dumps(tensorduct.connect("lab", budget="1MiB"))
    monkeypatch.delenv("TENSORDUCT_SOCKET")
    with pickle.loads(pickled) as model, fails("RESOURCE_EXHAUSTED", "never fit", "1048576"):
        model.call(x(2 * LARGE))


def test_an_interrupt_at_any_moment_leaves_the_handle_whole(world):
    world.serve("lab")
    program = """
        import random, signal, numpy as np, tensorduct as td

        def use(value):
            size = rng.choice([64, 5000, 300_000])
            array = model.empty(size, np.uint8)
            array[:] = value
            inputs, way = {"x": array}, rng.randrange(3)
            response = model.call(inputs, donate=way == 1) if way else next(model.stream(inputs))
            assert (response["next"] == value + 1).all() and (response["same"] == value).all()

        model, rng, interrupts = td.connect("lab", budget="64MiB"), random.Random(1), 0
        use(0)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for turn in range(4000):
            try:
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-6, 200e-6))
                use(turn % 200)
                signal.setitimer(signal.ITIMER_REAL, 0)
                signal.pthread_sigmask(signal.SIG_BLOCK, [])  # runs a handler that is due
            except KeyboardInterrupt:
                interrupts += 1
            use(turn % 100)
        print(interrupts)
    """
    assert int(run(textwrap.dedent(program), world)) > 0
    eventually(lambda: len(world.instances()[0]["links"]) == 1)


def test_an_interrupt_ends_each_kind_of_wait(world):
    world.serve("lab")
    model = world.connect("lab", budget=LARGE, wait=None)
    held = model.empty(LARGE, np.uint8)
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    world.cleanup.callback(signal.signal, signal.SIGVTALRM, previous)
    for wait in [
        lambda: model.call(x(1), params={"do": "block"}),
        lambda: model.empty(held.shape, np.uint8),
        lambda: world.connect("absent", wait=None),
    ]:
        with pytest.raises(KeyboardInterrupt):
            world.start("sh", "-c", f"sleep 0.1; kill -VTALRM {os.getpid()}")
            wait()
    assert filled(model.call(x(SMALL))["next"], SMALL, 2), "the blocked call was cancelled"


def test_a_handle_that_is_dropped_is_closed(world):
    world.serve("lab")
    program = """
        import gc, os, time, numpy as np, tensorduct as td

        def use():
            assert td.connect("lab").call({"x": np.ones(1 << 20, np.uint8)})["next"][-1] == 2
            assert next(td.connect("lab").stream({"x": [1]}))["next"] == 2

        gc.disable()
        descriptors, threads = len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task"))
        for _ in range(20):
            use()
        # The library's thread ends by itself. The sweeper stays, and so does the descriptor of a page map.
        while len(os.listdir("/proc/self/fd")) > descriptors + 1 or len(os.listdir("/proc/self/task")) > threads + 1:
            time.sleep(0.01)
        print("closed")
    """
    assert run(textwrap.dedent(program), world) == "closed"


def test_calls_leave_no_objects_behind(world):
    model = world.serve("lab")
    array, name = np.ones(LARGE, np.uint8), "".join(["ne", "xt"])

    def use():
        for value in array, array[:SMALL], [1, 2], model.empty(5000, "UINT8"):
            model.call({"x": value}, [name], params={"do": "describe", "n": np.int8(1)}, id=name, timeout=100)
            list(model.stream({"x": value}, donate=True))
        for inputs, options in (array, {}), ({"y": [1]}, {}), ({"x": array}, {"params": {"do": "refuse", name: 1}}):
            with pytest.raises(tensorduct.Error):
                model.call(inputs, **options)
        assert model.inputs

    def counts():
        for _ in range(200):
            use()
        gc.collect()
        sys._clear_type_cache()  # which keeps the names that were looked up
        return sys.getallocatedblocks(), sys.getrefcount(array), sys.getrefcount(name), sys.getrefcount(array.dtype)

    before, after = counts(), counts()
    assert all(abs(now - then) < 100 for now, then in zip(after, before, strict=True)), (before, after)


def wake_ups(pid):
    """Returns how often the threads of a process have had to stop running."""
    lines = [line for status in Path(f"/proc/{pid}/task").glob("*/status") for line in status.read_text().splitlines()]
    return sum(int(line.split()[1]) for line in lines if "ctxt_switches" in line)


def test_idle_models_and_callers_never_wake(world, repository):
    repository.add("m")
    triton_pid = repository.serve("m").call(ONE).params["pid"]
    stop = "models.lab.serve(stop=threading.Event())"
    stub = world.start(sys.executable, "-c", f"import models, threading; {stop}", cwd=Path(__file__).parent)
    program = """
        import asyncio, tensorduct

        async def main():
            model = await tensorduct.aconnect("lab")
            await model.acall({"x": [1]})
            print(flush=True)
            await asyncio.Event().wait()

        asyncio.run(main())
    """
    caller = world.start(sys.executable, "-c", textwrap.dedent(program), stdout=subprocess.PIPE)
    assert caller.stdout.readline()

    def all_stay_asleep():
        before = [wake_ups(pid) for pid in (triton_pid, stub.pid, caller.pid)]
        time.sleep(1.1)
        return [wake_ups(pid) for pid in (triton_pid, stub.pid, caller.pid)] == before

    eventually(all_stay_asleep)
