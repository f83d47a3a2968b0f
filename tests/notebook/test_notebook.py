"""Runs cells in a real kernel of Jupyter's."""

import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from jupyter_client.manager import KernelManager

ROOT = Path(__file__).parents[2]
PATIENCE = 60
CELL = """
FACTOR = {}
@td.model(inputs=dict(x="INT64"), outputs=dict(y="INT64", pid="INT64"), max_batch=4)
async def scale(x):
    print("scaling by", FACTOR)
    return dict(y=x * FACTOR, pid=[os.getpid()] * len(x))
"""


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


def has_ended(pid):
    try:
        return ") Z " in Path(f"/proc/{int(pid)}/stat").read_text()
    except OSError:
        return True


class Notebook:
    def __init__(self, env):
        self.kernel = KernelManager(transport="ipc", ip=os.path.join(env["TMPDIR"], "../kernel"))
        self.kernel.start_kernel(env=env)
        self.client = self.kernel.client()
        self.client.start_channels()
        self.client.wait_for_ready(PATIENCE)
        self.shown = ""
        self.run("import os, time, tensorduct as td")

    def run(self, code):
        """Returns the text of a cell's value, or of its exception."""
        results = []

        def take(message):
            content = message["content"]
            self.shown += content.get("text", "")
            if message["msg_type"] == "execute_result":
                results.append(content["data"]["text/plain"])
            elif message["msg_type"] == "error":
                results.append(f"{content['ename']}: {content['evalue']}")

        self.client.execute_interactive(code, timeout=PATIENCE, output_hook=take, stop_on_error=False)
        return "".join(results)


@pytest.fixture(scope="session")
def command(tmp_path_factory):
    command = tmp_path_factory.mktemp("bin") / "tensorduct"
    subprocess.run(["go", "build", "-o", command, "./cmd/tensorduct"], cwd=ROOT, check=True)
    return command


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory(prefix="td", dir="/tmp") as folder:
        Path(folder, "tmp").mkdir()
        yield Path(folder)


@pytest.fixture
def notebook(command, folder):
    env = os.environ | {"TENSORDUCT_COMMAND": str(command), "TENSORDUCT_SOCKET": str(folder / "s")}
    env |= {"TMPDIR": str(folder / "tmp"), "IPYTHONDIR": str(folder / "ipython")}
    del env["PYTEST_CURRENT_TEST"]  # with which a kernel does not show its children's output
    notebook = Notebook(env)
    yield notebook
    notebook.client.stop_channels()
    notebook.kernel.shutdown_kernel(now=True)


def test_a_spawned_model_is_replaced_by_its_cell_and_dies_only_with_its_kernel(notebook, folder):
    pids = []
    for factor in 2, 3:
        assert notebook.run(CELL.format(factor) + "model = td.spawn(scale)") == ""
        assert notebook.run("(await model.acall(dict(x=[5])))['y'].item()") == str(5 * factor)
        pids.append(notebook.run("model.call(dict(x=[5]))['pid'].item()"))
    assert has_ended(pids[0])

    interrupt = "import signal; os.killpg(0, signal.SIGINT); time.sleep(60)"  # as Jupyter's button does
    assert notebook.run(interrupt).startswith("KeyboardInterrupt")
    assert notebook.run("model.call(dict(x=[5]))['pid'].item()") == pids[1]
    eventually(
        lambda: (
            notebook.run("_ = model.call(dict(x=[5])); time.sleep(0.3)") or "[scale_0_0] scaling by 3" in notebook.shown
        )
    )

    os.kill(int(notebook.run("os.getpid()")), signal.SIGKILL)
    eventually(lambda: has_ended(pids[1]) and not list(folder.glob("tmp/tensorduct*")))


def test_a_failed_start_shows_where_it_failed(notebook):
    failure = notebook.run(
        "@td.model(inputs={}, outputs=dict(y='FP32'))\n"
        "class Net:\n"
        "    def __init__(self): 1 / 0\n"
        "    def __call__(self): pass\n"
        "td.spawn(Net)"
    )
    assert "line 3, in __init__\n    def __init__(self): 1 / 0" in failure
    assert "ZeroDivisionError" in failure


def test_a_model_in_the_background_is_replaced_by_its_cell(notebook, command, folder):
    no_doors = "--allow-http=false", "--allow-grpc=false", "--allow-metrics=false"
    with subprocess.Popen([command, "serve", "--socket", folder / "s", *no_doors]) as daemon:
        try:
            for offset in 1, 2:
                cell = (
                    f"@td.model(inputs=dict(x='INT64'), outputs=dict(y='INT64'))\ndef shift(x): return x + {offset}\n"
                )
                assert notebook.run(cell + "shift.start();") == ""
                answers = "{td.connect('shift').call(dict(x=0))['y'].item() for _ in range(10)}"
                assert notebook.run(answers) == str({offset})
        finally:
            daemon.kill()
