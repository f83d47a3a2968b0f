"""The default limit on shared memory."""

import os
import re
from pathlib import Path

from ._errors import invalid

VARIABLE = "TENSORDUCT_BUDGET"


def default_budget() -> int:
    """Returns TENSORDUCT_BUDGET, or else half the memory of the machine or the cgroup."""
    text = os.environ.get(VARIABLE)
    if text:
        return parse_size(text)
    return _machine_memory() // 2


def overdraft_for(budget: int) -> int:
    """Returns as much as the budget, unless the two would pass 75% of the memory, and never under a quarter of it."""
    return min(max(_machine_memory() * 3 // 4 - budget, budget // 4), budget)


def _machine_memory() -> int:
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *cgroup_limits(Path("/"))])


def parse_size(text: str) -> int:
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?", text.strip().lower()):
        number, unit, binary = match.groups()
        size: int = round(float(number) * (1024 if binary else 1000) ** " kmgt".index(unit or " "))
        if size > 0:
            return size
    raise invalid(f"{VARIABLE}: {text!r} is not a positive size such as 4096, 512MiB or 2GB")


def cgroup_limits(root: Path) -> list[int]:
    """Returns the memory limits on this process's cgroup and its parents, in version 2 or 1."""
    limits = []
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, file = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        path = Path(group.lstrip("/"))
        texts = (_read(root / "sys/fs/cgroup" / mount / parent / file) for parent in (path, *path.parents))
        limits += [int(text) for text in texts if text.isdigit()]
    return limits


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
