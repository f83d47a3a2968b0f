"""Describes the machine and the software that a result came from."""

import os
import platform
import re
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path
from typing import Any

from conformance.servers import ROOT


def describe() -> dict[str, Any]:
    cpu = Path("/proc/cpuinfo").read_text()
    return {
        "cpu": next(iter(re.findall(r"model name\s*: (.*)", cpu)), platform.machine()),
        "cores": len(os.sched_getaffinity(0)),
        "virtual": "hypervisor" in cpu,
        "memory_bytes": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        "system": platform.platform(),
        "load_before": os.getloadavg()[0],
    }


def versions() -> dict[str, Any]:
    def output(*command: str) -> str:
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip()

    def pin(file: str, pattern: str) -> str:
        return str(re.findall(pattern, (ROOT / file).read_text())[0])

    return {
        "tensorduct": output("git", "describe", "--always", "--dirty"),
        "go": output("go", "env", "GOVERSION"),
        "rust": output("rustc", "--version"),
        "python": sys.version,
        "python_build": sysconfig.get_config_var("CONFIG_ARGS"),
        "numpy": metadata.version("numpy"),
        "iceoryx2": pin("bench/compare/iceoryx2-rust/Cargo.lock", r'name = "iceoryx2"\nversion = "(.*)"'),
        "iceoryx2-python": metadata.version("iceoryx2"),
        "triton": pin("tests/conformance/triton.py", r"Triton ([\d.]+)"),
        "triton_wheel": pin("tests/conformance/triton.py", r"nvidia-pytriton==[\d.]+"),
        "perf_analyzer": pin("tests/conformance/triton.py", r"tritonclient==([\d.]+)"),
    }
