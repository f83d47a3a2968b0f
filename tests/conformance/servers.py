"""Runs a KServe server, such as tensorduct, on free loopback ports."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

ROOT = Path(__file__).parents[2]
CACHE = ROOT / ".cache" / "conformance"
HOST = "127.0.0.1"


@dataclass
class Server:
    process: "subprocess.Popen[bytes]"
    log: Path
    ports: dict[str, int]  # of "http", "grpc" and "metrics"

    def address(self, protocol: str) -> str:
        return f"{HOST}:{self.ports[protocol]}"

    def check_alive(self, during: str) -> None:
        if self.process.poll() is not None:
            tail = self.log.read_text(errors="replace")[-2000:]
            sys.exit(f"{tail}\n{self.log.stem} ended with {self.process.returncode} during {during}; see {self.log}")

    def ready(self) -> bool:
        with contextlib.suppress(OSError), contextlib.closing(HTTPConnection(self.address("http"), timeout=5)) as http:
            http.request("GET", "/v2/health/ready")
            return http.getresponse().status == 200
        return False


def _free_ports() -> dict[str, int]:
    with contextlib.ExitStack() as held:
        return {
            protocol: held.enter_context(socket.create_server((HOST, 0))).getsockname()[1]
            for protocol in ("http", "grpc", "metrics")
        }


def run(name: str, command: list[str], repository: Path, env: dict[str, str]) -> AbstractContextManager[Server]:
    """Starts a server that takes Triton's flags, and waits until every model is ready."""
    ports = _free_ports()
    flags = [f"--model-repository={repository}", "--model-control-mode=explicit", "--load-model=*"]
    for protocol, port in ports.items():
        flags += [f"--{protocol}-address={HOST}", f"--{protocol}-port={port}"]
    return _start(name, command + flags, ports, env)


def canned() -> AbstractContextManager[Server]:
    """Starts the server of canned/main.go."""
    ports = _free_ports()
    flags = [f"--{protocol}={HOST}:{ports[protocol]}" for protocol in ("http", "grpc")]
    return _start("canned", [str(CACHE / "canned"), *flags], ports, {})


@contextlib.contextmanager
def _start(name: str, command: list[str], ports: dict[str, int], env: dict[str, str]) -> Iterator[Server]:
    log = CACHE / f"{name}.log"
    # The servers share a repository, and Triton would take a new __pycache__ there for a change of the model.
    env = env | {"PYTHONDONTWRITEBYTECODE": "1"}
    with log.open("wb") as file:
        process = subprocess.Popen(command, env=os.environ | env, stdout=file, stderr=file, start_new_session=True)
    server = Server(process, log, ports)
    try:
        deadline = time.monotonic() + 300
        while not server.ready():
            server.check_alive("start-up")
            if time.monotonic() > deadline:
                sys.exit(f"{name} is not ready after 5 minutes; see {log}")
            time.sleep(0.1)
        yield server
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(40)
        with contextlib.suppress(ProcessLookupError):  # Triton's stubs can outlive it
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextlib.contextmanager
def tensorduct(repository: Path, python: Path = Path(sys.executable)) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--socket={folder}/socket", f"--python={python}", "--allow-client-shm=true"]
        with run("tensorduct", [str(CACHE / "tensorduct"), "serve", *flags], repository, {}) as server:
            yield server
