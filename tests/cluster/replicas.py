"""Three daemons behind HAProxy, and clients that call them through the proxy."""

import contextlib
import http.client
import itertools
import json
import os
import shutil
import sys
import tempfile
import threading
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tritonclient.grpc as triton
from processes import HERE, PATIENCE, SOURCE, eventually, is_ready, running
from tritonclient.utils import InferenceServerException

FRONT = "127.0.0.10"
HOSTS = {1: "127.0.0.11", 2: "127.0.0.12", 3: "127.0.0.13"}
# Enough for the proxy's next check, and then for the sequences that are live to end.
NOTICE_SECONDS = 4


class Replicas:
    def __init__(self, command, cleanup):
        self.command, self.cleanup = command, cleanup
        self.directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="td")))  # short, for sockets
        for name in "echo", "total":
            shutil.copytree(HERE / "models" / name, self.directory / "models" / name)
        self.daemons = {}
        for number in HOSTS:
            self.start(number)
        addresses = {"FRONT": FRONT} | {f"REPLICA_{number}": host for number, host in HOSTS.items()}
        proxy = "haproxy", "-db", "-n", "500", "-f", SOURCE / "deploy/haproxy.cfg"
        cleanup.enter_context(running(*proxy, env=os.environ | addresses))
        eventually(lambda: is_ready(f"{FRONT}:8000"), "the proxy answers")

    def start(self, number):
        flags = [f"--{door}-address={HOSTS[number]}" for door in ("http", "grpc", "metrics")]
        flags += [f"--socket={self.directory}/{number}", f"--model-repository={self.directory}/models"]
        flags += [
            f"--exit-notice-secs={NOTICE_SECONDS}",
            f"--python={sys.executable}",
            "--disable-auto-complete-config",
        ]
        env = os.environ | {"REPLICA": str(number), "RECORDS": str(self.directory), "TMPDIR": str(self.directory)}
        self.daemons[number] = self.cleanup.enter_context(running(self.command, "serve", *flags, env=env))
        eventually(lambda: is_ready(f"{HOSTS[number]}:8000"), f"replica {number} is ready")

    def started(self, number):
        """Returns the x of each call that a replica's model "echo" has started."""
        path = self.directory / f"started-{number}"
        return [int(x) for x in path.read_text().split()] if path.exists() else []

    def open_gate(self):
        (self.directory / "gate").touch()


class CallFailed(Exception):
    pass


class Step(NamedTuple):
    """A call's place in a sequence."""

    sequence_id: int
    sequence_start: bool = False
    sequence_end: bool = False


def headers_of(step):
    return {"sequence-id": str(step.sequence_id)} if step else {}


class HTTPClient:
    """Keeps one connection, and never sends a call again."""

    def __init__(self, host=FRONT):
        self.connection = http.client.HTTPConnection(host, 8000, timeout=PATIENCE)
        self.close = self.connection.close

    def call(self, x, step=None):
        """Calls "total" with a step, and "echo" without. Returns the result and the replica's number."""
        tensor = {"name": "x", "datatype": "INT64", "shape": [1, 1] if step else [1], "data": [x]}
        body = json.dumps({"inputs": [tensor], "parameters": step._asdict() if step else {}}).encode()
        try:
            self.connection.request("POST", f"/v2/models/{'total' if step else 'echo'}/infer", body, headers_of(step))
            reply = self.connection.getresponse()
            text = reply.read()
        except (OSError, http.client.HTTPException) as error:
            self.close()
            raise CallFailed(repr(error)) from error
        if reply.status != 200:
            raise CallFailed(f"{reply.status} {text}")
        return tuple(json.loads(text)["outputs"][0]["data"])


class GRPCClient:
    """The same over gRPC."""

    def __init__(self, host=FRONT):
        options = [("grpc.enable_retries", 0), ("grpc.use_local_subchannel_pool", 1)]
        self.client = triton.InferenceServerClient(f"{host}:8001", channel_args=options)
        self.close = self.client.close

    def call(self, x, step=None):
        array = np.array([[x]] if step else [x], dtype=np.int64)
        inputs = [triton.InferInput("x", array.shape, "INT64").set_data_from_numpy(array)]
        options = {"headers": headers_of(step), "client_timeout": PATIENCE} | (step._asdict() if step else {})
        try:
            return tuple(self.client.infer("total" if step else "echo", inputs, **options).as_numpy("y").flat)
        except InferenceServerException as error:
            raise CallFailed(str(error)) from error


CLIENTS = HTTPClient, GRPCClient


class Load:
    """Clients of each protocol that make plain calls, and others that run sequences, until the block ends."""

    def __init__(self):
        self.numbers = itertools.count(1000)  # each x and each sequence's id
        self.echoed = []  # the x of each plain call that succeeded
        self.served = set()  # each kind of work, protocol and replica that has had a success
        self.failures = []
        self.ended = threading.Event()
        kinds = itertools.product((self.echo, self.echo, self.sequence), CLIENTS)
        self.threads = [threading.Thread(target=self.repeat, args=kind) for kind in kinds]

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self.ended.set()
        for thread in self.threads:
            thread.join()

    def repeat(self, work, protocol):
        with contextlib.closing(protocol()) as client:
            while not self.ended.is_set():
                try:
                    replica = work(client)
                    self.served.add((work.__name__, protocol, replica))
                except (CallFailed, AssertionError) as error:
                    self.failures.append(f"{work.__name__}, {protocol.__name__}: {error}")

    def echo(self, client):
        x = next(self.numbers)
        y, replica = client.call(x)
        assert y == x
        self.echoed.append(x)
        return replica

    def sequence(self, client, length=10):
        sequence_id = next(self.numbers)
        for i in range(1, length + 1):
            total, replica = client.call(1, Step(sequence_id, i == 1, i == length))
            assert total == i
            self.ended.wait(0.01)
        return replica

    def await_service(self, replicas):
        """Waits until each of the replicas has done every kind of work, from now on."""
        self.served.clear()
        wanted = set(itertools.product(("echo", "sequence"), CLIENTS, replicas))
        eventually(lambda: self.failures or wanted <= self.served, f"the replicas {replicas} serve")
        assert not self.failures
