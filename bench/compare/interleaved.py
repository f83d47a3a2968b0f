"""The parts that "tensorduct bench" measures, with the peers' drivers taking turns beside its own rows."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from conformance.servers import CACHE, ROOT

from .results import Key, Rows

EXTERNAL = {
    "tensorduct-c": [str(ROOT / ".cache/compare/core/tensorduct-c")],
    "iceoryx2": [str(ROOT / ".cache/compare/target/release/iceoryx2-peer")],
    "iceoryx2-python": [sys.executable, "-m", "compare.peer_iceoryx2"],
    "topics-python": [sys.executable, "-m", "compare.peer_topics", "tensorduct"],
    "iceoryx2-topics-python": [sys.executable, "-m", "compare.peer_topics", "iceoryx2"],
    "multiprocessing-pipe": [sys.executable, "-m", "compare.peer_multiprocessing", "pipe"],
    "multiprocessing-shm": [sys.executable, "-m", "compare.peer_multiprocessing", "shm"],
}
SIZES = "64,4KiB,602112,4MiB,64MiB"


@contextlib.contextmanager
def daemon() -> Iterator[str]:
    """Yields the socket of a daemon, for the C driver."""
    with tempfile.TemporaryDirectory() as folder:
        socket = f"{folder}/socket"
        doors = "--allow-http=false", "--allow-grpc=false", "--allow-metrics=false"
        with subprocess.Popen(
            [CACHE / "tensorduct", "serve", f"--socket={socket}", *doors], stderr=subprocess.DEVNULL
        ) as process:
            try:
                yield socket
            finally:
                process.terminate()


def bench(cases: str, transports: str, sizes: str, seconds: float, **variables: str) -> Rows:
    command = [str(CACHE / "tensorduct"), "bench", "--json", f"--case={cases}", f"--transport={transports}"]
    command += [f"--size={sizes}", f"--duration={seconds}s", f"--python={sys.executable}"]
    env = os.environ | {"PYTHONPATH": f"{ROOT}/bench:{ROOT}/tests"} | variables
    result = subprocess.run([*command, f"--external={json.dumps(EXTERNAL)}"], env=env, stdout=subprocess.PIPE)
    if result.returncode:
        sys.exit(f"{' '.join(command)} failed")
    for row in json.loads(result.stdout):
        key = Key(*map(row.pop, Key._fields))
        percentiles = {f"p{percent}_ns": nanos for percent, nanos in row.pop("percentiles_ns").items()}
        yield key, row | percentiles | {"ns_per_call": 1e9 / row["calls_per_s"]}


def native(_repeat: int, seconds: float) -> Rows:
    with daemon() as socket:
        transports = "tensorduct,tensorduct-c,iceoryx2,floor,uds,grpc"
        yield from bench("handoff", transports, SIZES, seconds, TENSORDUCT_SOCKET=socket)
    yield from bench("touched", "tensorduct,iceoryx2,floor", "602112,4MiB,64MiB", 4 * seconds)  # it is noisy
    yield from bench("wide", "tensorduct,one-tensor,floor", "64,4MiB", seconds)
    yield from bench("topic", "tensorduct,iceoryx2", "64,4MiB", seconds)
    yield from bench("fan", "tensorduct", "4KiB,6220800", seconds)  # a 1080p frame
    yield from bench("pipelined", "tensorduct,floor", "64", seconds)


def python(_repeat: int, seconds: float) -> Rows:
    transports = "python-python,python-asyncio,iceoryx2-python,multiprocessing-pipe,multiprocessing-shm"
    yield from bench("handoff", transports, SIZES, seconds)
    yield from bench("working", "python-python,multiprocessing-pipe", "64", 4 * seconds)
    with daemon() as socket:
        yield from bench(
            "handoff", "topics-python,iceoryx2-topics-python", "64,4MiB", seconds, TENSORDUCT_SOCKET=socket
        )


def load(_repeat: int, seconds: float) -> Rows:
    yield from bench("busy,one-core,paced", "tensorduct,uds", "64", 4 * seconds)  # tails need more calls
    yield from bench("working", "tensorduct,uds", "64,602112", 4 * seconds)
