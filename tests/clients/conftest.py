import asyncio
import concurrent.futures
import contextlib
import functools
import importlib
import inspect
import mmap
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("servers", "wire")

from servers import CONFIGS, HERE, PEERS, Server, eventually  # noqa: E402
from tritonclient.utils import np_to_triton_dtype  # noqa: E402
from wire import LARGE  # noqa: E402

SERVERS = ("server", "s390x", "strict", "tight", "cramped")
EXPLICIT = ("--model-control-mode", "explicit", "--load-model", "*")


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    @functools.cache
    def command(package, goarch):
        binary = tmp_path_factory.mktemp("bin") / "program"
        environment = {**os.environ, "GOARCH": goarch}
        subprocess.run(
            ["go", "build", "-buildvcs=false", "-ldflags=-s", "-o", binary, f"./{package}"],
            cwd=HERE.parents[1],
            env=environment,
            check=True,
        )
        return [f"qemu-{goarch}", binary] if goarch else [binary]

    return command


@pytest.fixture(scope="session")
def serve(build):
    """Starts daemons, which last until the tests end."""
    with contextlib.ExitStack() as cleanup:
        yield functools.partial(Server, build, cleanup)


@pytest.fixture(scope="session")
def server(serve):
    return serve([*CONFIGS, *PEERS], "--allow-client-shm", *EXPLICIT)


@pytest.fixture(scope="session")
def s390x(serve):
    """A big-endian daemon and Go stub, and a Python model in this host's order."""
    return serve(["arithmetic", "types"], "--allow-client-shm", goarch="s390x")


@pytest.fixture(autouse=True)
def logs(request):
    """Adds what the daemons logged during a test to its report."""
    used = [request.getfixturevalue(name) for name in SERVERS if name in request.fixturenames]
    starts = [len(server.log()) for server in used]
    yield
    for server, start in zip(used, starts, strict=True):
        print(server.log()[start:])


class Client:
    """One of tritonclient's four clients, made to block."""

    def __init__(self, flavour, server, loop):
        self.module = importlib.import_module(f"tritonclient.{flavour}")
        self.is_grpc, self.loop = flavour.startswith("grpc"), loop

        async def connect():
            return self.module.InferenceServerClient(server.grpc if self.is_grpc else server.http)

        self.client = loop.run_until_complete(connect())

    def __getattr__(self, method):
        def call(*args, **options):
            result = getattr(self.client, method)(*args, **options)
            return self.loop.run_until_complete(result) if inspect.isawaitable(result) else result

        return call

    def json(self, method, *args):
        return getattr(self, method)(*args, **({"as_json": True} if self.is_grpc else {}))

    def input(self, name, array, **options):
        item = self.module.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
        return item.set_data_from_numpy(array, **options)


@pytest.fixture
def connect():
    with contextlib.ExitStack() as cleanup:
        loop = cleanup.enter_context(contextlib.closing(asyncio.new_event_loop()))
        yield lambda flavour, server: cleanup.enter_context(contextlib.closing(Client(flavour, server, loop)))


@pytest.fixture(params=["http", "grpc", "http.aio", "grpc.aio"])
def client(request, connect, server):
    return connect(request.param, server)


@pytest.fixture
def pool():
    pool = concurrent.futures.ThreadPoolExecutor(8)
    yield pool
    pool.shutdown(wait=False)


class Gate(str):
    """As the parameter "gate", it holds a call inside its model."""

    def wait(self, event):
        eventually(Path(f"{self}.{event}").exists)

    def open(self):
        Path(self).touch()


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path / "gate")
    yield gate
    gate.open()


class Region:
    """A shared-memory file of the test's own."""

    def __init__(self, cleanup, server, size=4 * LARGE, offset=0):
        self.file = cleanup.enter_context(tempfile.NamedTemporaryFile(dir="/dev/shm", prefix="clients-test-"))  # noqa: SIM115
        self.file.truncate(offset + size)
        self.memory = cleanup.enter_context(mmap.mmap(self.file.fileno(), 0))
        self.server, self.name, self.offset = server, Path(self.file.name).name, offset
        self.path = f"/v2/systemsharedmemory/region/{self.name}"
        server.get(f"{self.path}/register", {"key": f"/{self.name}", "offset": offset, "byte_size": size})
        cleanup.callback(self.unregister)

    def unregister(self):
        self.server.get(f"{self.path}/unregister", b"")

    def read(self, size, at=0):
        return self.memory[self.offset + at : self.offset + at + size]

    def output(self, name, size, at=0):
        place = {"shared_memory_region": self.name, "shared_memory_byte_size": size, "shared_memory_offset": at}
        return {"name": name, "parameters": place}

    def input(self, name, array, at=0, raw=None):
        raw = array.tobytes() if raw is None else raw
        self.memory[self.offset + at : self.offset + at + len(raw)] = raw
        return self.output(name, len(raw), at) | {"datatype": np_to_triton_dtype(array.dtype), "shape": array.shape}


@pytest.fixture
def make_region():
    with contextlib.ExitStack() as cleanup:
        yield functools.partial(Region, cleanup)


@pytest.fixture
def region(make_region, server):
    return make_region(server)


@pytest.fixture(scope="session")
def start_with_output(tmp_path_factory):
    """Starts programs, which last until the tests end, and returns the file that each prints to."""
    with contextlib.ExitStack() as cleanup:

        def start(command):
            output = tmp_path_factory.mktemp("program") / "output"
            with output.open("w") as file:
                cleanup.callback(cleanup.enter_context(subprocess.Popen(command, stdout=file)).terminate)
            return output

        yield start
