"""Measures the same models on Triton and on tensorduct, and prints a Markdown table."""

import argparse
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from . import loads, models, servers, triton
from .loads import Analyzer, BareSocket, Mixed

MIB = 1 << 20
CANNED = "canned"
STEPS = ("first", "second", "third")
MIXED = Mixed(instances=4, short_ms=1, long_ms=50, long_share=0.1, load=0.7)


@dataclass
class Row:
    load: loads.Load
    goal: float  # how many times better than Triton
    canned: bool = False  # the server with a canned reply can take the load too


ROWS = {
    "64B-socket": Row(BareSocket(64), 2, canned=True),
    "64B-http": Row(Analyzer("http", 64), 1.5, canned=True),
    "64B-grpc": Row(Analyzer("grpc", 64), 1.5, canned=True),
    "64B-http-x16": Row(Analyzer("http", 64, concurrency=16), 2, canned=True),
    "64B-grpc-x16": Row(Analyzer("grpc", 64, concurrency=16), 3, canned=True),
    "4MiB-http": Row(Analyzer("http", 4 * MIB, 700), 2.5),
    "4MiB-grpc": Row(Analyzer("grpc", 4 * MIB, 700), 2),
    "4MiB-shm": Row(Analyzer("grpc", 4 * MIB, shared=True), 3),
    "4MiB-shm-read-only": Row(Analyzer("grpc", 4 * MIB, shared=True, model="read_only"), 3),
    "64MiB-shm": Row(Analyzer("grpc", 64 * MIB, 1000, shared=True), 2),
    "64MiB-shm-read-only": Row(Analyzer("grpc", 64 * MIB, 1000, shared=True, model="read_only"), 3),
    "64B-ensemble": Row(Analyzer("grpc", 64, model="chain"), 2),
    "mixed-p99": Row(MIXED, 1),
}


def write_models(repository: Path, wanted: set[str]) -> None:
    vector = models.pair("UINT8", [-1])
    identities = {"identity": vector, "read_only": vector + models.READ_ONLY}
    models.write(repository, {name: identities[name] for name in wanted & set(identities)}, "identity_model.py")
    if MIXED.model in wanted:
        models.write(repository, {MIXED.model: vector}, "sleeping_model.py", MIXED.instances)
    if "chain" in wanted:
        models.write(repository, dict.fromkeys(STEPS, vector), "identity_model.py")
        steps = "".join(
            f'step {{ model_name: "{name}" model_version: -1 input_map {{ key: "X" value: "{source}" }}'
            f' output_map {{ key: "X_OUT" value: "{result}" }} }}\n'
            for name, source, result in zip(STEPS, ("X", "A", "B"), ("A", "B", "X_OUT"), strict=True)
        )
        (repository / "chain" / "1").mkdir(parents=True)
        config = f'name: "chain"\nplatform: "ensemble"\n{vector}ensemble_scheduling {{\n{steps}}}\n'
        (repository / "chain" / "config.pbtxt").write_text(config)


def line(name: str, figures: dict[str, list[float]]) -> str:
    row = ROWS[name]
    pairs = zip(figures["Triton"], figures["tensorduct"], strict=True)
    ratios = [ours / theirs if row.load.unit == loads.RATE else theirs / ours for theirs, ours in pairs]
    ratio = statistics.median(ratios)
    cells = [name]
    for server in ("Triton", "tensorduct", CANNED):
        cells.append(f"{statistics.median(figures[server]):,.0f} {row.load.unit}" if server in figures else "")
    cells += [
        f"{ratio:.2f}x ({min(ratios):.2f} to {max(ratios):.2f})",
        f"{row.goal}x",
        "yes" if ratio >= row.goal else "no",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS), metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")

    figures: dict[str, dict[str, list[float]]] = {name: {} for name in args.rows}
    with tempfile.TemporaryDirectory() as folder:
        repository = Path(folder) / "models"
        write_models(repository, {ROWS[name].load.model for name in args.rows})
        starters = {
            "Triton": lambda: triton.serve(repository),
            "tensorduct": lambda: servers.tensorduct(repository),
            CANNED: servers.canned,
        }
        for turn in range(args.rounds):
            for server_name in reversed(starters) if turn % 2 else starters:
                print(f"round {turn + 1} of {args.rounds}: {server_name}", file=sys.stderr)
                with starters[server_name]() as server:
                    for name in args.rows:
                        if server_name != CANNED or ROWS[name].canned:
                            figures[name].setdefault(server_name, []).append(ROWS[name].load.measure(server))
    print("| call | Triton | tensorduct | canned reply | ratio (range) | goal | met |\n|---|---|---|---|---|---|---|")
    for name in args.rows:
        print(line(name, figures[name]))


if __name__ == "__main__":
    main()
