"""Prints the speed table of docs/runtimes.md. "make bench-runtimes" runs it."""

import argparse
import os
from importlib import metadata
from pathlib import Path

from . import calls, ensemble

PARTS = {"small": calls.small, "large": calls.large, "ensemble": ensemble.throughput}

parser = argparse.ArgumentParser(prog="runtimes", description=__doc__)
parser.add_argument("--command", type=Path, required=True, help="the built tensorduct")
parser.add_argument("--seconds", type=float, default=20, help="of measuring, for each part")
parser.add_argument("--only", choices=PARTS, action="append", help="a part to run; repeatable")
arguments = parser.parse_args()

cores = len(os.sched_getaffinity(0))
print(f"{cores} cores, load {os.getloadavg()[0]:.1f}, onnxruntime {metadata.version('onnxruntime')}")
for name in arguments.only or PARTS:
    print(*PARTS[name](arguments.command, arguments.seconds, cores), sep="\n", flush=True)
