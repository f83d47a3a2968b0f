"""`spawn` and `tensorduct run`, as programs use them."""

import asyncio
import importlib
import json
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import textwrap
import threading
import urllib.request
from pathlib import Path

import numpy as np
import pytest
import tensorduct as td
from conftest import ROOT, eventually, fails
from repositories import NO_DOORS

PIDS = {"inputs": {}, "outputs": {"pid": "INT64"}}


@pytest.fixture(autouse=True)
def nothing_is_left(build, monkeypatch):
    """Every process of a test inherits a TMPDIR of the test's own."""
    monkeypatch.setenv("TENSORDUCT_COMMAND", str(*build("cmd/tensorduct")))
    with tempfile.TemporaryDirectory(prefix="td", dir="/tmp") as folder:
        monkeypatch.setenv("TMPDIR", folder)
        yield
        eventually(lambda: not processes_with(f"TMPDIR={folder}") and not os.listdir(folder))


def processes_with(variable):
    def has_it(process):
        try:
            return variable.encode() in (process / "environ").read_bytes().split(b"\0")
        except OSError:
            return False

    return list(filter(has_it, Path("/proc").glob("[0-9]*")))


def script(tmp_path, text):
    path = tmp_path / "program.py"
    path.write_text("import os, subprocess, sys, time\nimport tensorduct as td\n" + textwrap.dedent(text))
    return path


def test_a_function_in_main_needs_no_guard_and_no_close(tmp_path):
    (tmp_path / "neighbour.py").write_text("OFFSET = 100")
    program = script(
        tmp_path,
        """
        import neighbour
        FACTOR = 3
        def times(x): return x * FACTOR
        @td.model(inputs={"x": "INT32"}, outputs={"y": "INT32"})
        def scale(x):
            print("scaling")
            return times(x) + neighbour.OFFSET
        model = td.spawn(scale, instances=2)
        print(model.call({"x": [1, 2]})["y"])
        """,
    )
    result = subprocess.run([sys.executable, program], capture_output=True, text=True, check=True)
    assert result.stdout == "[103 106]\n"
    assert re.fullmatch(r"\[scale_0_[01]\] scaling\n", result.stderr)


def test_a_program_with_closed_standard_streams_can_spawn(tmp_path):
    program = script(
        tmp_path,
        """
        os.closerange(0, 3)
        model = td.spawn(td.model(inputs={}, outputs={"y": "INT32"}, name="seven")(lambda: 7))
        sys.exit(model.call({})["y"].item())
        """,
    )
    assert subprocess.call([sys.executable, program]) == 7


def test_every_instance_of_a_closure_is_up_at_once_and_outlives_the_spawning_thread(tmp_path, build):
    weights = np.arange(1 << 18)

    @td.model(inputs={}, outputs={"sum": "INT64"})
    class Summer:
        def __init__(self, folder):
            (folder / f"{os.environ['PREFIX']}{os.getpid()}").touch()

        def __call__(self):
            return weights.sum()

    made = []
    thread = threading.Thread(
        target=lambda: made.append(td.spawn(Summer.bind(tmp_path), instances=2, env={"PREFIX": "up"}))
    )
    thread.start()
    thread.join()
    with made[0] as model:
        assert len(list(tmp_path.glob("up*"))) == 2
        status = [*build("cmd/tensorduct"), "status", "--json", "--interval=0", "--socket", model.socket]
        assert len(json.loads(subprocess.check_output(status))["models"][0]["instances"]) == 2
        with pickle.loads(pickle.dumps(model)) as copy:
            assert copy.call({})["sum"] == weights.sum()
        assert model.call({})["sum"] == weights.sum()
    assert not os.path.exists(model.socket)


def test_a_declared_class_still_has_its_constants_and_can_be_a_base():
    declare = td.model(inputs={"x": "INT64"}, outputs={"y": "INT64"})

    @declare
    class Scale:
        FACTOR = 3

        def __call__(self, x):
            return Scale.FACTOR * x

    @declare
    class ScaleAndShift(Scale):
        def __call__(self, x):
            return super().__call__(x) + 1

    with td.spawn(ScaleAndShift) as model:
        assert model.call({"x": 2})["y"] == 7


def test_a_model_in_a_module_is_imported_and_may_not_spawn_meanwhile(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    script(
        tmp_path,
        """
        import threading
        LOCK, IMPORTER = threading.Lock(), os.getpid()
        @td.model(inputs={}, outputs={"pid": "INT64"})
        def importer():
            with LOCK:
                return IMPORTER
        if "AGAIN" in os.environ:
            td.spawn(importer)
        """,
    )
    module = importlib.import_module("program")
    monkeypatch.setitem(sys.modules, "program", sys.modules.pop("program"))
    with td.spawn(module.importer) as model:
        assert model.call({})["pid"] != os.getpid()
    with fails("FAILED_PRECONDITION", "each instance would start another"):
        td.spawn(module.importer, env={"AGAIN": "1"})


@pytest.mark.parametrize(
    "start",
    [
        "import program",
        "import multiprocessing; __file__ = path; multiprocessing.get_context('spawn').Process().start()",
    ],
    ids=["during its import", "in a child of multiprocessing"],
)
def test_a_module_that_spawns_its_own_model_sends_the_helpers_too(tmp_path, start):
    program = script(
        tmp_path,
        """
        def times(x): return 3 * x
        @td.model(inputs={"x": "INT32"}, outputs={"y": "INT32"})
        def scale(x): return times(x)
        print(td.spawn(scale).call({"x": [2]})["y"])
        """,
    )
    command = [sys.executable, "-c", f"path = {str(program)!r}; {start}"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "[6]\n"


def test_a_model_is_not_taken_from_another_file_of_the_same_name(tmp_path, monkeypatch):
    for folder, answer in (tmp_path / "loaded", 1), (tmp_path / "other", 2):
        folder.mkdir()
        script(folder, f"@td.model(inputs={{}}, outputs={{'y': 'INT32'}})\ndef answer(): return {answer}")
    monkeypatch.syspath_prepend(tmp_path / "loaded")
    module = importlib.import_module("program")
    try:
        monkeypatch.syspath_prepend(tmp_path / "other")
        with td.spawn(module.answer) as model:
            assert model.call({})["y"] == 1
    finally:
        del sys.modules["program"]


def test_a_hung_call_and_a_crash_cost_one_call_each():
    @td.model(inputs={"how": bytes}, outputs={"pid": "INT64"})
    def fragile(how):
        if how.item() == b"hang":
            threading.Event().wait()
        if how.item() == b"crash":
            os.kill(os.getpid(), signal.SIGKILL)
        return os.getpid()

    with td.spawn(fragile, execute_timeout=1) as model:
        pids = {model.call({"how": ""})["pid"].item()}
        for how, reason in ("hang", "outlasted --execute-timeout of 1s"), ("crash", "SIGKILL"):
            with fails("UNAVAILABLE", reason):
                model.call({"how": how})
            pids.add(model.call({"how": ""})["pid"].item())
    assert len(pids) == 3


def test_a_failed_start_has_its_traceback():
    @td.model(**PIDS)
    class Broken:
        def __init__(self, seconds=0):
            threading.Event().wait(seconds)
            raise FileNotFoundError("no weights")

        def __call__(self):
            pass

    with fails("FAILED_PRECONDITION", f'File "{__file__}"', "in __init__", "FileNotFoundError: no weights"):
        td.spawn(Broken, instances=2)
    with fails("DEADLINE_EXCEEDED", "not up within 0.3 seconds"):
        td.spawn(Broken.bind(600), start_timeout=0.3)


def test_wrong_arguments_are_named(monkeypatch):
    lock = threading.Lock()
    locked = td.model(**PIDS)(lambda: lock.locked())
    with fails("INVALID_ARGUMENT", "cannot go to another process", "lock"):
        td.spawn(locked)
    with fails("INVALID_ARGUMENT", "a function that tensorduct.model has declared"):
        td.spawn(len)
    for name in "instances", "execute_timeout", "start_timeout":
        with fails("INVALID_ARGUMENT", name):
            td.spawn(locked, **{name: 0})
    with fails("FAILED_PRECONDITION", "there is no folder or program"):
        td.spawn("no/such/folder")
    monkeypatch.delenv("TENSORDUCT_COMMAND")
    monkeypatch.setenv("PATH", "")
    with fails("FAILED_PRECONDITION", "is not on the PATH", "install Go"):
        td.spawn("any")


def test_a_folder_lasts_as_long_as_a_stream_of_its_dropped_handle():
    model = td.spawn(ROOT / "examples/models/words", instances=1)
    (name,), socket = model.inputs, model.socket
    stream = model.stream({name: ["one two three"]})
    del model
    assert len(list(stream)) == 3
    assert not os.path.exists(socket)


def test_a_killed_parent_leaves_nothing_though_its_forked_child_lives(tmp_path):
    program = script(
        tmp_path,
        """
        @td.model(inputs={}, outputs={"pid": "INT64"})
        def parent():
            return subprocess.Popen(["sleep", "600"]).pid
        model = td.spawn(parent)
        if os.fork() == 0:
            model.call({})
            model.close()  # which is not the child's to stop
            os._exit(0)
        os.wait()
        model.call({})
        if os.fork() == 0:
            print(os.getpid(), flush=True)
        sys.stdin.read()
        os._exit(0)
        """,
    )
    with subprocess.Popen([sys.executable, program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        child = Path("/proc", str(int(parent.stdout.readline())))
        assert os.listdir(os.environ["TMPDIR"])
        parent.kill()
        eventually(lambda: processes_with(f"TMPDIR={os.environ['TMPDIR']}") == [child])
        assert not os.listdir(os.environ["TMPDIR"])


def test_run_serves_a_function_at_the_doors_under_its_declared_name(tmp_path):
    program = script(
        tmp_path,
        """
        @td.model(inputs={"x": td.Spec("INT32", [-1])}, outputs={"y": "INT32"}, name="twice", max_batch=4)
        async def function(x):
            return 2 * x
        """,
    )
    socket = Path(os.environ["TMPDIR"], "s")
    flags = "--instances=2", "--http-port=0", "--grpc-port=0", "--metrics-port=0", f"--socket={socket}"
    command = [sys.executable, "-m", "tensorduct", "run", f"{program}:function", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as daemon:
        try:
            log = ""
            while "model loaded" not in log:
                line = daemon.stderr.readline()
                assert line, log
                log += line
            assert log.count("instance registered") == 2
            url = "http://{}/v2/models/twice/infer".format(*re.findall(r"door=http address=(\S+)", log))
            request = {"inputs": [{"name": "x", "datatype": "INT32", "shape": [2], "data": [1, 2]}]}
            with urllib.request.urlopen(url, json.dumps(request).encode()) as response:
                assert json.load(response)["outputs"][0]["data"] == [2, 4]
            with td.connect("twice", socket=socket) as model:
                assert model.call({"x": [4]})["y"] == [8]
        finally:
            daemon.terminate()
        assert daemon.wait() == 0
    Path(f"{socket}.lock").unlink()


def test_a_killed_run_leaves_no_process_and_no_temporary_folder(tmp_path, build):
    program = script(
        tmp_path,
        """
        subprocess.Popen(["sleep", "90"])
        nothing = td.model(inputs={}, outputs={"y": "INT32"}, name="nothing")(lambda: 0)
        """,
    )
    socket = Path(os.environ["TMPDIR"], "s")
    flags = *NO_DOORS, f"--python={sys.executable}", f"--socket={socket}"
    with subprocess.Popen([*build("cmd/tensorduct"), "run", program, *flags]) as daemon:
        try:
            td.connect("nothing", socket=socket).close()
        finally:
            daemon.kill()
    for kept_for_the_next_daemon in socket.parent.glob("s*"):
        kept_for_the_next_daemon.unlink()
    eventually(lambda: not processes_with(f"TMPDIR={socket.parent}") and not os.listdir(socket.parent))


def test_an_async_object_has_batches_of_sequences_and_is_replaced_when_it_hangs():
    @td.model(inputs={"x": "INT64"}, outputs={"total": "INT64"}, max_batch=4, max_delay=0.001, max_sequences=4)
    class Totals:
        async def __call__(self, x, call):
            await asyncio.sleep(600 if x.min() < 0 else 0)
            for one, rows in zip(call.calls, call.rows, strict=True):
                one.sequence.state["total"] = one.sequence.state.get("total", 0) + x[rows].sum()
            return [one.sequence.state["total"] for one in call.calls]

    def step(ident, x, start):
        return model.submit({"x": [x]}, params={"sequence_id": ident, "sequence_start": start})

    with td.spawn(Totals, execute_timeout=1) as model:
        futures = [[step(ident, ident, i == 0) for ident in (1, 2, 3)] for i in range(5)]
        totals = [[future.result()["total"].item() for future in row] for row in futures]
        assert totals == [[i, 2 * i, 3 * i] for i in range(1, 6)]
        with fails("FAILED_PRECONDITION", "sequence 1 was lost", "outlasted"):
            step(1, -1, False).result()
        assert step(4, 7, True).result()["total"] == [7]


def test_an_async_model_whose_own_task_exits_is_restarted():
    async def watchdog():
        sys.exit(3)

    @td.model(inputs={"exits": "BOOL"}, outputs={"pid": "INT64"})
    async def watched(exits):
        if exits:
            await asyncio.wait([asyncio.create_task(watchdog()), asyncio.Future()])
        return os.getpid()

    with td.spawn(watched) as model:
        first = model.call({"exits": False})["pid"].item()
        with pytest.raises(td.Error):
            model.call({"exits": True}, timeout=30)
        eventually(lambda: not os.path.exists(f"/proc/{first}"))
        assert model.call({"exits": False})["pid"] != first
