"""A real daemon, the repository that it serves and the stubs beside it."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import grpc
import wire
from prometheus_client.parser import text_string_to_metric_families
from tritonclient.grpc import service_pb2, service_pb2_grpc

HERE = Path(__file__).parent
MODEL = (HERE / "model.py").read_text()
PEERS = {"lab": ("tests/e2e/peer", "lab-stub"), "types": ("tests/e2e/peer", "types-stub")}
PEERS |= {"gopher": ("tests/clients/stub",), "scale": ("examples/stub",)}


def eventually(condition):
    deadline = time.monotonic() + 30  # less than the default --transfer-timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)
    return result


def declare(side, name, datatype, dims, more=""):
    return f'{side} {{ name: "{name}" data_type: TYPE_{datatype.replace("BYTES", "STRING")} dims: {dims} {more} }}\n'


def setting(key, value):
    return f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}\n'


VECTORS = (
    declare("input", "x", "UINT8", [-1])
    + declare("output", "next", "UINT8", [-1])
    + declare("output", "same", "UINT8", [-1])
    + declare("output", "pid", "INT64", [1])
)
CONFIGS = {
    "vector": setting("role", "vector") + VECTORS,
    "reader": setting("role", "vector") + VECTORS + setting("TENSORDUCT_READ_ONLY_INPUTS", "yes"),
    "metered": setting("role", "metered") + VECTORS + "instance_group { count: 2 kind: KIND_CPU }",
    "count": setting("role", "count") + VECTORS + "model_transaction_policy { decoupled: true }",
    "sized": setting("role", "sized") + VECTORS,
    "other": setting("role", "sized") + VECTORS,
    "parameters": setting("role", "parameters") + VECTORS,
    "scores": setting("role", "scores")
    + declare("input", "x", "FP32", [3])
    + declare("output", "y", "FP32", [3], 'label_filename: "labels.txt"')
    + "max_batch_size: 4",
    "arithmetic": setting("role", "arithmetic")
    + "".join(
        declare("input", datatype, datatype, [-1, -1], "optional: true")
        + declare("output", f"{datatype}.same", datatype, [-1, -1])
        + declare("output", f"{datatype}.next", datatype, [-1, -1])
        for datatype in wire.DATATYPES
    ),
}


class Server:
    def __init__(self, build, cleanup, models, *flags, goarch="", budget="", descriptors=0):
        self.build, self.cleanup = build, cleanup
        self.directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="td")))  # short, for a socket
        self.environment = {**os.environ, "TENSORDUCT_SOCKET": str(self.directory / "s"), "TENSORDUCT_BUDGET": budget}
        (self.directory / "models").mkdir()
        for name in CONFIGS.keys() & models:
            self.add(name, CONFIGS[name])
        flags += ("--http-port", "0", "--grpc-port", "0", "--metrics-port", "0", "--python", sys.executable)
        flags += ("--model-repository", self.directory / "models", "--disable-auto-complete-config")
        limited = ["prlimit", f"--nofile={descriptors}"] if descriptors else []
        self.daemon = self.start(
            *limited, *build("cmd/tensorduct", goarch), "serve", "--exit-timeout-secs", "1", *flags
        )
        for name in PEERS.keys() & models:
            self.start(*build(PEERS[name][0], goarch), *PEERS[name][1:])
        for name in [[], *([name] for name in PEERS.keys() & models)]:
            self.command("status", "--ready", *name, "--wait", "60s")
        self.http, self.grpc, self.metrics = (
            None if f"--allow-{door}=false" in flags else self.address(door) for door in ("http", "grpc", "metrics")
        )
        if self.grpc:
            channel = grpc.insecure_channel(self.grpc, [("grpc.max_receive_message_length", -1)])
            self.channel = cleanup.enter_context(channel)
            self.rpc = service_pb2_grpc.GRPCInferenceServiceStub(channel)

    def add(self, name, config=CONFIGS["vector"], source=MODEL, version=1):
        directory = self.directory / "models" / name
        (directory / str(version)).mkdir(parents=True, exist_ok=True)
        (directory / str(version) / "model.py").write_text(source)
        (directory / "config.pbtxt").write_text('backend: "python"\n' + config)
        (directory / "labels.txt").write_text("ant\nbee\ncat\n")

    def start(self, *command):
        with open(self.directory / "log", "a") as log:
            process = subprocess.Popen(command, env=self.environment, stdout=log, stderr=log)
        self.cleanup.enter_context(process)
        self.cleanup.callback(process.terminate)
        return process

    def log(self):
        return (self.directory / "log").read_text(errors="replace")

    def address(self, door):
        return eventually(lambda: re.search(rf"listening door={door} address=(127\.0\.0\.1:\d+)", self.log()))[1]

    def command(self, *args):
        done = subprocess.run([*self.build("cmd/tensorduct", ""), *args], env=self.environment, capture_output=True)
        assert done.returncode == 0, f"{done.stderr.decode()}\n{self.log()}"
        return done.stdout

    def drain(self, model):
        """Sends SIGTERM, and waits until the daemon no longer calls a model ready."""
        self.daemon.terminate()
        request = service_pb2.ModelReadyRequest(name=model)
        eventually(lambda: not self.rpc.ModelReady(request).ready)

    def peers(self):
        """Returns the status of the door's handles, and that of the stubs."""
        status = json.loads(self.command("status", "--json"))
        return status["backends"], [instance for model in status["models"] for instance in model["instances"]]

    def in_flight(self):
        return sum(backend["in_flight"] for backend in self.peers()[0])

    def held(self):
        """Returns 0 once the door has no call in flight and no tensor of a stub's."""
        return sum(link["in_flight"] + link["borrowed_bytes"] for peer in self.peers()[0] for link in peer["links"])

    def memory(self, field):
        """Returns bytes from the daemon's /proc/PID/status, such as VmRSS."""
        status = Path(f"/proc/{self.daemon.pid}/status").read_text()
        return int(re.search(rf"{field}:\s*(\d+) kB", status)[1]) << 10

    def get(self, path, body=None):
        return json.loads(wire.fetch(self.http, path, body)[1] or "null")

    def infer(self, *args, **options):
        return wire.infer(self, *args, **options)

    def call(self, door, model, x, outputs=(), **parameters):
        """Calls a model whose one input is x."""
        return self.infer(door, model, [x if isinstance(x, dict) else wire.tensor("x", x)], outputs, parameters)

    def families(self):
        text = wire.fetch(self.metrics, "/metrics")[1].decode()
        return {family.name: family for family in text_string_to_metric_families(text)}

    def metric(self, name, **labels):
        """Returns the values of the samples that have these labels."""
        samples = [sample for family in self.families().values() for sample in family.samples]
        names = (name, f"{name}_total")  # the parser adds this to a counter that lacks it
        return [sample.value for sample in samples if sample.name in names and labels.items() <= sample.labels.items()]
