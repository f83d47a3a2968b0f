import contextlib
import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
import tensorduct
from repositories import NO_DOORS, Repository

ROOT = Path(__file__).parents[2]
SMALL, LARGE = 64, 1 << 20  # rides in the ring; is lent


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)


@contextlib.contextmanager
def fails(code, *fragments):
    with pytest.raises(tensorduct.Error) as caught:
        yield
    assert caught.value.code.name == code, caught.value
    for fragment in fragments:
        assert fragment in str(caught.value)


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    @functools.cache
    def command(package, goarch=""):
        binary = tmp_path_factory.mktemp("bin") / "program"
        subprocess.run(
            ["go", "build", "-o", binary, f"./{package}"], cwd=ROOT, env={**os.environ, "GOARCH": goarch}, check=True
        )
        return [f"qemu-{goarch}", binary] if goarch else [binary]

    return command


class World:
    """A daemon, and the processes and handles that a test has around it."""

    def __init__(self, build, cleanup):
        self.build = build
        self.cleanup = cleanup
        self.directory = Path(tempfile.mkdtemp(prefix="td "))  # short, and in need of quoting
        cleanup.callback(shutil.rmtree, self.directory)
        self.socket = str(self.directory / "s")
        self.daemon = self.start_daemon()

    def start(self, *command, **options):
        process = subprocess.Popen(command, env={**os.environ, "TENSORDUCT_SOCKET": self.socket}, **options)
        self.cleanup.enter_context(process)
        self.cleanup.callback(process.kill)
        return process

    def start_daemon(self):
        return self.start(*self.build("cmd/tensorduct"), "serve", *NO_DOORS)

    def go(self, role, goarch="", **options):
        return self.start(*self.build("tests/e2e/peer", goarch), role, **options)

    def python(self, name, *args):
        return self.start(sys.executable, Path(__file__).with_name("models.py"), name, *args)

    def connect(self, name, **options):
        return self.cleanup.enter_context(tensorduct.connect(name, socket=self.socket, **options))

    def serve(self, name, *args):
        self.python(name, *args)
        return self.connect(name)

    def status(self):
        command = [
            *self.build("cmd/tensorduct"),
            "status",
            "--json",
            "--interval=0",
            "--wait",
            "30s",
            "--socket",
            self.socket,
        ]
        return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)

    def instances(self):
        return [instance for model in self.status()["models"] for instance in model["instances"]]

    def copied(self):
        """Returns the bytes that backends, and that stubs, have copied."""
        return tuple(
            sum(peer["copied_bytes"] for peer in side) for side in (self.status()["backends"], self.instances())
        )

    def settled(self):
        """Reports whether no call is in flight, and no tensor lent."""
        links = [link for instance in self.instances() for link in instance["links"]]
        return not any(link["in_flight"] or link["lent_bytes"] or link["borrowed_bytes"] for link in links)


@pytest.fixture
def world(build):
    with contextlib.ExitStack() as cleanup:
        yield World(build, cleanup)


@pytest.fixture
def repository(world, tmp_path):
    return Repository(world, tmp_path)
