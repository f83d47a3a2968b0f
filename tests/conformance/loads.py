"""The loads that speed.py measures. Each gives one figure for a server."""

import csv
import json
import random
import re
import select
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from . import servers, triton

MICROSECONDS, RATE = "µs", "calls/s"


@dataclass
class Analyzer:
    """perf_analyzer's median latency or, with several calls in flight, its calls per second."""

    protocol: str
    size: int
    window_ms: int = 500
    concurrency: int = 1
    shared: bool = False
    model: str = "identity"

    @property
    def unit(self) -> str:
        return RATE if self.concurrency > 1 else MICROSECONDS

    def measure(self, server: servers.Server) -> float:
        return float(self.report(server)["Inferences/Second" if self.unit == RATE else "p50 latency"])

    def report(self, server: servers.Server) -> dict[str, str]:
        """Returns all of perf_analyzer's figures, by their names."""
        program, env = triton.perf_analyzer()
        command = [str(program), "-m", self.model, "-i", self.protocol, "-u", server.address(self.protocol)]
        command += [f"--shape=X:{self.size}", f"--concurrency-range={self.concurrency}"]
        # Take the first three windows, however they vary: the rounds deal with noise.
        command += [f"--measurement-interval={self.window_ms}", "--stability-percentage=999", "--percentile=50"]
        if self.shared:
            command += ["--shared-memory=system", f"--output-shared-memory-size={self.size}"]
        with tempfile.TemporaryDirectory() as folder:
            report = Path(folder) / "report.csv"
            result = subprocess.run([*command, "-f", report], env=env, capture_output=True, text=True, timeout=120)
            if result.returncode or not report.exists():
                sys.exit(f"{' '.join(command)}\n{result.stdout}{result.stderr}\nperf_analyzer failed; see {server.log}")
            return next(csv.DictReader(report.read_text().splitlines()))


class Connection:
    """An HTTP client that does as little as it can: one call at a time, of a model that returns its input."""

    def __init__(self, server: servers.Server) -> None:
        self.socket = socket.create_connection((servers.HOST, server.ports["http"]))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def fileno(self) -> int:
        return self.socket.fileno()

    @staticmethod
    def request(model: str, data: bytes) -> bytes:
        x = {"name": "X", "datatype": "UINT8", "shape": [len(data)], "parameters": {"binary_data_size": len(data)}}
        text = json.dumps({"inputs": [x], "outputs": [{"name": "X_OUT", "parameters": {"binary_data": True}}]})
        head = f"POST /v2/models/{model}/infer HTTP/1.1\r\nHost: {servers.HOST}\r\n"
        head += f"Inference-Header-Content-Length: {len(text)}\r\nContent-Length: {len(text) + len(data)}\r\n\r\n"
        return (head + text).encode() + data

    _HEAD = re.compile(rb"\r\nContent-Length: (\d+)(?:\r\n.+)*?\r\n\r\n", re.IGNORECASE)

    def receive(self, data: bytes) -> None:
        """Reads one whole reply, which must end with the data."""
        reply = b""
        while True:
            more = self.socket.recv(4096)
            if not more:
                sys.exit(f"the server closed the connection after {reply!r}")
            reply += more
            head = self._HEAD.search(reply)
            if head and len(reply) >= head.end() + int(head[1]):
                break
        if not reply.startswith(b"HTTP/1.1 200") or not reply.endswith(data):
            sys.exit(f"a wrong reply: {reply!r}")


@dataclass
class BareSocket:
    """The median latency of HTTP calls that follow each other with no pause."""

    size: int
    seconds: float = 1.5
    model = "identity"
    unit = MICROSECONDS

    def measure(self, server: servers.Server) -> float:
        data, times = bytes(self.size), []
        connection, request = Connection(server), Connection.request(self.model, data)
        with connection.socket:
            end = time.perf_counter() + self.seconds
            while time.perf_counter() < end:
                start = time.perf_counter()
                connection.socket.sendall(request)
                connection.receive(data)
                times.append(time.perf_counter() - start)
        return statistics.median(times) * 1e6


@dataclass
class Mixed:
    """The 99th percentile of short calls among long ones. Calls come at seeded random times, whatever the
    server does, and a call's latency counts from the time at which the call was due."""

    instances: int
    short_ms: int
    long_ms: int
    long_share: float
    load: float  # the share of the instances' time that the calls sleep for
    seconds: float = 4
    model = "sleeping"
    unit = MICROSECONDS

    def schedule(self) -> list[tuple[float, int]]:
        """Returns when each call is due, in seconds, and its length in milliseconds."""
        chance = random.Random(15)
        mean_ms = self.long_share * self.long_ms + (1 - self.long_share) * self.short_ms
        count = round(self.seconds * 1000 * self.instances * self.load / mean_ms)
        long_count = round(count * self.long_share)
        lengths = [self.long_ms] * long_count + [self.short_ms] * (count - long_count)
        return sorted((chance.uniform(0, self.seconds), length) for length in lengths)

    def measure(self, server: servers.Server) -> float:
        data = {length: bytes([length]) * 64 for length in (self.short_ms, self.long_ms)}
        requests = {length: Connection.request(self.model, data[length]) for length in data}
        idle = [Connection(server) for _ in range(64)]
        for connection in idle:  # so that no measured call is the first of its connection or model
            connection.socket.sendall(requests[self.short_ms])
            connection.receive(data[self.short_ms])
        start = time.perf_counter()
        coming = [(start + due, length) for due, length in reversed(self.schedule())]
        busy: dict[Connection, tuple[float, int]] = {}
        times = []
        while coming or busy:
            pause = max(coming[-1][0] - time.perf_counter(), 0) if coming else None
            for connection in select.select(list(busy), [], [], pause)[0]:
                due, length = busy.pop(connection)
                connection.receive(data[length])
                if length == self.short_ms:
                    times.append(time.perf_counter() - due)
                idle.append(connection)
            while coming and coming[-1][0] <= time.perf_counter():
                connection = idle.pop() if idle else Connection(server)
                busy[connection] = coming.pop()
                connection.socket.sendall(requests[busy[connection][1]])
        for connection in idle:
            connection.socket.close()
        return statistics.quantiles(times, n=100)[-1] * 1e6


Load = Analyzer | BareSocket | Mixed
