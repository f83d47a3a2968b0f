"""Judges the results. Each ratio is taken within a repeat, and the median of those decides."""

import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

from .results import MIB, Key, Results, format_size, spread

RELATIONS = {"at least": operator.ge, "over": operator.gt, "at most": operator.le, "exceeds by at most": operator.le}
UNITS = {"calls_per_s": "calls/s", "images_per_s": "images/s", "transport_percent": "%", "resident_mib": "MiB"}


class Goal(NamedTuple):
    case: str
    size: int
    peer: str
    relation: str  # a lower bound is on how many times better; an upper bound, on how many times the cost
    bound: float
    figure: str = "p50_ns"
    ours: str = "tensorduct"
    peer_figure: str | None = None  # if not the same as ours
    peer_size: int | None = None  # likewise


SMALL_AND_LARGE = (64, 4 * MIB)
IMAGE = 3 * 224 * 224 * 4
FRAME = 1080 * 1920 * 3
GOALS = [
    Goal("handoff", 64, "iceoryx2", "at least", 1.5),
    Goal("handoff", 4 * MIB, "iceoryx2", "at least", 1.25),
    Goal("handoff", 64, "floor", "at most", 2.5),
    Goal("wide", 64, "floor", "at most", 6),
    Goal("pipelined", 64, "floor", "at least", 1, "ns_per_call", peer_figure="p50_ns"),
    *(Goal("handoff", size, "iceoryx2", "at least", 1.5, ours="tensorduct-c") for size in SMALL_AND_LARGE),
    *(Goal("topic", size, "iceoryx2", "at least", 1) for size in SMALL_AND_LARGE),
    Goal("fan", FRAME, "tensorduct", "at most", 1.5, peer_size=4096),
    *(Goal("touched", size, "floor", "at most", 1.1) for size in (IMAGE, 4 * MIB, 64 * MIB)),
    *(
        Goal("handoff", size, peer, "at least", bound, ours="python-python")
        for size in SMALL_AND_LARGE
        for peer, bound in (("iceoryx2-python", 2), ("multiprocessing-pipe", 1), ("multiprocessing-shm", 2))
    ),
    *(Goal("handoff", size, "python-python", "at most", 2.5, ours="python-asyncio") for size in SMALL_AND_LARGE),
    *(
        Goal("handoff", size, "iceoryx2-topics-python", "at least", 1.5, ours="topics-python")
        for size in SMALL_AND_LARGE
    ),
    Goal("working", 64, "multiprocessing-pipe", "at least", 1.5, ours="python-python"),
    *(
        Goal("stub", size, "triton", "at least", bound, figure)
        for size, bound in ((64, 30), (4 * MIB, 100))
        for figure in ("p50_ns", "mean_ns")
    ),
    Goal("idle", 0, "numpy", "exceeds by at most", 5, "resident_mib"),
    Goal("spawn", 0, "multiprocessing", "at most", 1.5),
    Goal("ensemble", 4 * MIB, "triton", "at least", 6),
    Goal("pipeline", 0, "triton", "over", 1, "images_per_s"),
    *(
        Goal(case, 64, "uds", "at most", bound, figure)
        for case in ("busy", "one-core")
        for figure, bound in (("p99_ns", 1), ("cpu_ns_per_call", 1.5))
    ),
    Goal("paced", 64, "uds", "at least", 1.2),
    Goal("paced", 64, "uds", "at most", 1.25, "cpu_ns_per_call"),
    Goal("working", 64, "uds", "at least", 1.7),
    Goal("working", IMAGE, "uds", "at least", 3, peer_size=64),
    *(Goal("working", size, "uds", "at most", 1.5, "cpu_ns_per_call") for size in (64, IMAGE)),
]


def judge(results: Results) -> Iterator[dict[str, Any]]:
    """Yields a verdict on each goal that the results cover."""

    def values(case: str, transport: str, size: int, figure: str) -> list[float]:
        return [figures[figure] for figures in results.get(Key(case, transport, size), [])]

    def verdict(goal: Goal, ours: list[float], theirs: list[float], score: list[float], unit: str) -> dict[str, Any]:
        met = RELATIONS[goal.relation](spread(score)["median"], goal.bound)
        medians = {"our_median": spread(ours)["median"], "peer_median": spread(theirs)["median"]}
        return goal._asdict() | medians | {"score": spread(score), "unit": unit, "met": met}

    for goal in GOALS:
        ours = values(goal.case, goal.ours, goal.size, goal.figure)
        theirs = values(goal.case, goal.peer, goal.peer_size or goal.size, goal.peer_figure or goal.figure)
        if not (ours and theirs):
            continue
        if goal.relation == "exceeds by at most":
            excess = [a - b for a, b in zip(ours, theirs, strict=True)]
            yield verdict(goal, ours, theirs, excess, f" {UNITS[goal.figure]} more")
        else:
            speedup = goal.relation in ("at least", "over") and goal.figure not in UNITS
            ratios = [b / a if speedup else a / b for a, b in zip(ours, theirs, strict=True)]
            yield verdict(goal, ours, theirs, ratios, "x as fast" if speedup else "x")


def format_figure(figure: str, value: float) -> str:
    if figure in UNITS:
        return f"{value:,.{0 if value >= 1000 else 1}f} {UNITS[figure]}"
    return f"{value / 1e3:.2f} µs" if value < 1e6 else f"{value / 1e6:.2f} ms"


def markdown(results: Results) -> str:
    lines = ["| work | figure | tensorduct | peer | result (range) | must reach | met |", "|---" * 7 + "|"]
    for v in judge(results):
        cells = [f"`{v['case']}` {format_size(v['size']) if v['size'] else ''}".strip(), v["figure"].replace("_ns", "")]
        cells += [f"`{v['ours']}` {format_figure(v['figure'], v['our_median'])}"]
        cells += [f"`{v['peer']}` {format_figure(v['figure'], v['peer_median'])}"]
        cells[-1] += f" at {format_size(v['peer_size'])}" if v["peer_size"] else ""
        cells += ["{median:.2f}{unit} ({min:.2f} to {max:.2f})".format(**v["score"], unit=v["unit"])]
        bound_unit = v["unit"].removesuffix(" as fast").removesuffix(" more")
        cells += [f"{v['relation']} {v['bound']}{bound_unit}", "met" if v["met"] else "**missed**"]
        lines.append(f"| {' | '.join(cells)} |")
    for key, repeats in results.items():
        if key.case == "pipeline":
            share = spread([figures["transport_percent"] for figures in repeats])
            text = "{median:.1f}% ({min:.1f} to {max:.1f})".format(**share)
            lines.append(f"\nThe transport's share of the pipeline's time on `{key.transport}`: {text}.")
    return "\n".join(lines)
