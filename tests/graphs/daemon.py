"""Builds Go programs, and runs a real daemon."""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import grpc
from tritonclient.grpc import service_pb2_grpc

ROOT = Path(__file__).resolve().parents[2]
PACKAGE = str(ROOT / "python")
PATIENCE_SECONDS = 120


def go_build(module, package, binary):
    subprocess.run(["go", "build", "-buildvcs=false", "-ldflags=-s", "-o", binary, package], cwd=module, check=True)
    return binary


def eventually(condition, what):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"timed out waiting until {what}"
        time.sleep(0.05)


class Daemon(contextlib.ExitStack):
    """Fill `repository`, then call `serve`. Closing it ends every process that it started."""

    def __init__(self, command, **environment):
        super().__init__()
        self.command = command
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="td")))  # short, for a socket
        self.socket, self.repository = self.directory / "s", self.directory / "models"
        self.repository.mkdir()
        self.environment = {**os.environ, "TENSORDUCT_SOCKET": str(self.socket), "PYTHONPATH": PACKAGE, **environment}

    def serve(self, *flags, launcher=()):
        flags += ("--http-port", "0", "--grpc-port", "0", "--allow-metrics=false", "--exit-timeout-secs", "1")
        flags += ("--model-repository", self.repository, "--python", sys.executable, "--disable-auto-complete-config")
        self.process = self.start(*launcher, self.command, "serve", *flags)
        eventually(self.is_ready, "the daemon is ready")
        self.http = self.address("http")
        channel = grpc.insecure_channel(self.address("grpc"), [("grpc.max_receive_message_length", -1)])
        self.rpc = service_pb2_grpc.GRPCInferenceServiceStub(self.enter_context(channel))

    def start(self, *command, **environment):
        with open(self.directory / "log", "a") as log:
            process = subprocess.Popen(command, env=self.environment | environment, stdout=log, stderr=log)
        self.enter_context(process)
        self.callback(process.terminate)
        return process

    def is_ready(self):
        assert self.process.poll() is None, f"the daemon has ended:\n{self.log()}"
        return self.run("status", "--ready", "--wait", "2s").returncode == 0

    def run(self, *args):
        return subprocess.run([self.command, *args], env=self.environment, capture_output=True, text=True)

    def status(self):
        done = self.run("status", "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def log(self):
        return (self.directory / "log").read_text(errors="replace")

    def complaints(self):
        """Returns the end of the log, without the routine lines."""
        return "\n".join(line[:300] for line in self.log().splitlines() if " INFO " not in line)[-3000:]

    def address(self, door):
        pattern = re.compile(rf"listening door={door} address=(127\.0\.0\.1:\d+)")
        eventually(lambda: pattern.search(self.log()), f"the {door} door listens")
        return pattern.search(self.log())[1]
