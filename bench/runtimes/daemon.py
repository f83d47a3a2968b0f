"""A daemon that serves a repository for the length of a measurement."""

import contextlib
import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]


@dataclass
class Daemon:
    command: Path
    socket: str
    grpc_address: str

    def copied_bytes(self) -> int:
        """Returns what all callers and models have copied so far."""
        asking = [str(self.command), "status", "--json", "--interval=0", "--socket", self.socket]
        status = json.loads(subprocess.run(asking, check=True, capture_output=True).stdout)
        peers = status["backends"] + [instance for model in status["models"] for instance in model["instances"]]
        return sum(peer["copied_bytes"] for peer in peers)


@contextlib.contextmanager
def serving(command: Path, repository: Path) -> Iterator[Daemon]:
    socket, log = str(repository.parent / "socket"), repository.parent / "log"
    flags = [f"--model-repository={repository}", f"--python={sys.executable}", f"--socket={socket}"]
    flags += ["--allow-http=false", "--allow-metrics=false", "--grpc-port=0"]
    with log.open("w") as output, subprocess.Popen([command, "serve", *flags], stderr=output) as process:
        try:
            while subprocess.run([command, "status", "--ready", "--socket", socket], capture_output=True).returncode:
                if process.poll() is not None:
                    sys.exit(log.read_text())
                time.sleep(0.1)
            yield Daemon(command, socket, re.findall(r"door=grpc address=(\S+)", log.read_text())[0])
        finally:
            process.terminate()
