"""The memory of an idle identity model.py, beside an interpreter that has imported NumPy."""

import json
import re
import subprocess
import sys
import tempfile
import time
from http.client import HTTPConnection
from pathlib import Path

from conformance import models, servers

from .results import Key, Rows

REQUEST = {"inputs": [{"name": "X", "datatype": "UINT8", "shape": [64], "data": [0] * 64}]}
SETTLE_SECONDS = 1


def resident_mib(pid: int) -> float:
    """Counts every page that the process has mapped in, whether or not others share the page."""
    (kib,) = re.findall(r"^Rss:\s+(\d+) kB", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.MULTILINE)
    return int(kib) / 1024


def of_interpreter() -> float:
    script = "import numpy; print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        process.stdout.readline()
        resident = resident_mib(process.pid)
        process.communicate(b"\n")
    return resident


def call_once(server: servers.Server) -> None:
    connection = HTTPConnection(server.address("http"))
    connection.request("POST", "/v2/models/identity/infer", json.dumps(REQUEST))
    response = connection.getresponse()
    if response.status != 200:
        sys.exit(f"the identity model fails: {response.read().decode()}")
    connection.close()


def of_model() -> float:
    """Measures the model's process a while after it has answered one call."""
    with tempfile.TemporaryDirectory() as folder:
        models.write(Path(folder), {"identity": models.pair("UINT8", [-1])}, "identity_model.py")
        with servers.tensorduct(Path(folder)) as server:
            call_once(server)
            time.sleep(SETTLE_SECONDS)
            threads = Path(f"/proc/{server.process.pid}/task").iterdir()
            (model,) = (int(pid) for thread in threads for pid in (thread / "children").read_text().split())
            return resident_mib(model)


def memory(_repeat: int, _seconds: float) -> Rows:
    yield Key("idle", "tensorduct", 0), {"resident_mib": of_model()}
    yield Key("idle", "numpy", 0), {"resident_mib": of_interpreter()}
