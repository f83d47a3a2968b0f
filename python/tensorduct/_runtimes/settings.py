"""What a job says about how to run a model."""

import math
import os
from typing import Any

from .._base.errors import invalid

_TRUTHS = {"true": True, "on": True, "1": True, "false": False, "off": False, "0": False}


def usable_cores(cgroups: str = "/sys/fs/cgroup") -> int:
    """Returns the cores that this process may run on, or its container's quota if that is less."""
    cores = len(os.sched_getaffinity(0))
    for names in ["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]:
        try:
            quota, period = (int(word) for name in names for word in _read(os.path.join(cgroups, name)).split())
        except (OSError, ValueError):  # the other version of cgroups, or "max"
            continue
        if quota > 0:
            cores = min(cores, math.ceil(quota / period))
    return cores


def _read(path: str) -> str:
    with open(path) as file:
        return file.read()


def parse_switch(name: str, text: str) -> bool:
    if text.lower() not in _TRUTHS:
        raise invalid(f"{name} is {text!r}, not true or false")
    return _TRUTHS[text.lower()]


def parse_count(name: str, text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text) < 1 << 31):
        raise invalid(f"{name} is {text!r}, not a whole number from 0 up")
    return int(text)


class Settings:
    def __init__(self, job: dict[str, Any]) -> None:
        self.config: dict[str, Any] = job["config"]
        self.file: str = job["file"]
        self.gpu: int | None = job["instance"]["Device"] if job["instance"]["Kind"] == "GPU" else None
        self.places_itself: bool = job["instance"]["Kind"] == "MODEL"
        self.parameters = {name: value["string_value"] for name, value in self.config["parameters"].items()}
        self.backend_config = _backend_config(job["backend_config"] or [], job["runtime"])

    def switch(self, parameter: str) -> bool | None:
        return parse_switch(parameter, self.parameters[parameter]) if parameter in self.parameters else None

    def count(self, parameter: str) -> int:
        """Returns 0 for a parameter that is not given."""
        return parse_count(parameter, self.parameters.get(parameter, "0"))

    def share_of_cores(self) -> int:
        """Divides the cores among the instances of the model's version that take calls."""
        groups = [group for group in self.config["instance_group"] if not group["passive"]]
        instances: int = sum(group["count"] * max(len(group["gpus"]), 1) for group in groups)
        return max(usable_cores() // instances, 1)


def _backend_config(flags: list[str], backend: str) -> dict[str, str]:
    """Each flag is BACKEND,KEY=VALUE, or KEY=VALUE for all backends. A backend's own value wins."""
    common, own = {}, {}
    for flag in flags:
        name, _, value = flag.partition("=")
        owner, _, key = name.rpartition(",")
        if owner == backend:
            own[key] = value
        elif not owner:
            common[key] = value
    return common | own
