"""Draws the handoff rows: one panel for compiled callers, and one for Python."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure  # type: ignore[import-not-found]

from .results import Figures, Key, Results, format_size, spread

PANELS = {
    "Go, C and Rust": ["tensorduct", "tensorduct-c", "iceoryx2", "floor", "uds", "grpc"],
    "Python to Python": ["python-python", "iceoryx2-python", "multiprocessing-shm", "multiprocessing-pipe"],
}
PERCENTILES = [1, 50, 75, 90, 95, 99, 99.9]
Point = tuple[float, str, list[float]]  # its place, its label, and each repeat's nanoseconds


def draw(results: Results, folder: Path) -> None:
    def by_size(transport: str) -> list[Point]:
        keys = sorted(key for key in results if key[:2] == ("handoff", transport))
        return [(math.log2(key.bytes), format_size(key.bytes), column(results[key], "p50_ns")) for key in keys]

    def by_percentile(transport: str) -> list[Point]:
        repeats = results[Key("handoff", transport, 64)]
        return [(-math.log(100 - p), f"p{p}", column(repeats, f"p{p}_ns")) for p in PERCENTILES]

    panels = {title: names for title, names in PANELS.items() if Key("handoff", names[0], 64) in results}
    plot(folder / "latency-by-size.svg", "Median round trip by payload size", panels, by_size)
    plot(folder / "latency-percentiles.svg", "Percentiles of a 64 B round trip", panels, by_percentile)


def column(repeats: list[Figures], name: str) -> list[float]:
    return [figures[name] for figures in repeats]


def plot(path: Path, title: str, panels: dict[str, list[str]], points: Callable[[str], list[Point]]) -> None:
    path.unlink(missing_ok=True)  # an earlier run's
    if not panels:
        return
    figure: Any = Figure(figsize=(5.5 * len(panels), 4.4), layout="constrained")
    figure.suptitle(f"{title}\n(bands span the repeats)", fontsize="medium")
    for axes, (name, transports) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for i, transport in enumerate(transports):
            places, labels, repeats = zip(*points(transport), strict=True)
            low, middle, high = ([spread(nanos)[k] / 1e3 for nanos in repeats] for k in ("min", "median", "max"))
            axes.plot(places, middle, marker="osD^vP"[i], label=transport if i else "tensorduct", lw=1.3 if i else 2.6)
            axes.fill_between(places, low, high, alpha=0.15)
        axes.set(title=name, ylabel="µs", yscale="log", xticks=places, xticklabels=labels)
        axes.yaxis.set_major_formatter("{x:,.8g}")
        axes.tick_params(labelsize="x-small")
        axes.grid(alpha=0.3)
        axes.legend(fontsize="small")
    figure.savefig(path)
