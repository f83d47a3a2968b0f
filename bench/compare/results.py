"""Gathers each row's figures over the repeats."""

import statistics
from collections.abc import Iterator
from typing import Any, NamedTuple

MIB = 1 << 20


class Key(NamedTuple):
    case: str
    transport: str
    bytes: int


Figures = dict[str, float]
Rows = Iterator[tuple[Key, Figures]]
Results = dict[Key, list[Figures]]  # one entry for each repeat


def spread(values: list[float]) -> dict[str, Any]:
    return {"median": statistics.median(values), "min": min(values), "max": max(values), "repeats": values}


def summarise(results: Results) -> list[dict[str, Any]]:
    return [
        key._asdict() | {name: spread([figures[name] for figures in repeats]) for name in repeats[0]}
        for key, repeats in results.items()
    ]


def format_size(size: int) -> str:
    for unit, name in (MIB, "MiB"), (1024, "KiB"):
        if size % unit == 0 and size // unit < 512:
            return f"{size // unit} {name}"
    return f"{size:,} B"
