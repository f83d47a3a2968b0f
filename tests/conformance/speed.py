"""Measures one identity model on Triton and on tensorduct with perf_analyzer, and prints a Markdown table."""

import argparse
import csv
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from . import models, servers, triton

MIB = 1 << 20


@dataclass
class Row:
    protocol: str
    size: int
    goal: float  # how many times better than Triton
    window_ms: int
    concurrency: int = 1
    shared: bool = False
    model: str = "identity"


ROWS = {
    **{f"64B-{protocol}": Row(protocol, 64, 2, 500) for protocol in ("http", "grpc")},
    **{f"64B-{protocol}-x16": Row(protocol, 64, 3, 500, concurrency=16) for protocol in ("http", "grpc")},
    **{f"4MiB-{protocol}": Row(protocol, 4 * MIB, 2.5, 700) for protocol in ("http", "grpc")},
    "4MiB-shm": Row("grpc", 4 * MIB, 2, 500, shared=True),
    "4MiB-shm-read-only": Row("grpc", 4 * MIB, 3, 500, shared=True, model="read_only"),
    "64MiB-shm": Row("grpc", 64 * MIB, 2, 1000, shared=True),
    "64MiB-shm-read-only": Row("grpc", 64 * MIB, 3, 1000, shared=True, model="read_only"),
}


def measure(server: servers.Server, row: Row, report: Path) -> float:
    """Returns the median latency in microseconds or, with several calls in flight, the calls per second."""
    program, env = triton.perf_analyzer()
    command = [str(program), "-m", row.model, "-i", row.protocol, "-u", server.address(row.protocol), "-f", str(report)]
    command += [f"--shape=X:{row.size}", f"--concurrency-range={row.concurrency}"]
    # Take the first three windows, however they vary: the rounds deal with noise.
    command += [f"--measurement-interval={row.window_ms}", "--stability-percentage=999", "--percentile=50"]
    if row.shared:
        command += ["--shared-memory=system", f"--output-shared-memory-size={row.size}"]
    report.unlink(missing_ok=True)
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    if result.returncode or not report.exists():
        sys.exit(f"{' '.join(command)}\n{result.stdout}{result.stderr}\nperf_analyzer failed; see {server.log}")
    figures = next(csv.DictReader(report.read_text().splitlines()))
    return float(figures["Inferences/Second" if row.concurrency > 1 else "p50 latency"])


def line(name: str, theirs: list[float], ours: list[float]) -> str:
    row = ROWS[name]
    ratios = [b / a if row.concurrency > 1 else a / b for a, b in zip(theirs, ours, strict=True)]
    ratio, unit = statistics.median(ratios), "calls/s" if row.concurrency > 1 else "µs"
    cells = [name, *(f"{statistics.median(figures):,.0f} {unit}" for figures in (theirs, ours))]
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

    starters = {"Triton": triton.serve, "tensorduct": servers.tensorduct}
    figures: dict[tuple[str, str], list[float]] = {}
    with tempfile.TemporaryDirectory() as folder:
        repository, config = Path(folder) / "models", models.pair("UINT8", [-1])
        models.write(repository, {"identity": config, "read_only": config + models.READ_ONLY}, "identity_model.py")
        for turn in range(args.rounds):
            for server_name in sorted(starters, reverse=turn % 2 == 1):
                print(f"round {turn + 1} of {args.rounds}: {server_name}", file=sys.stderr)
                with starters[server_name](repository) as server:
                    for name in args.rows:
                        figure = measure(server, ROWS[name], Path(folder) / "report.csv")
                        figures.setdefault((name, server_name), []).append(figure)
    print("| call | Triton | tensorduct | ratio (range) | goal | met |\n|---|---|---|---|---|---|")
    for name in args.rows:
        print(line(name, figures[name, "Triton"], figures[name, "tensorduct"]))


if __name__ == "__main__":
    main()
