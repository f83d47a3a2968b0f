"""Measures tensorduct beside its peers. Writes a JSON result and two plots, and prints a Markdown table."""

import argparse
import datetime
import json
import sys
from pathlib import Path

from conformance.servers import ROOT

from . import goals, idle, images, interleaved, machine, plots, served, starting
from .results import Results, summarise

PARTS = {
    "native": interleaved.native,
    "python": interleaved.python,
    "load": interleaved.load,
    "idle": idle.memory,
    "spawn": starting.first_answer,
    "triton": served.identity,
    "pipeline": images.pipeline,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="compare", description=__doc__)
    light = [part for part in PARTS if part != "pipeline"]
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=light, help="default: all but pipeline")
    parser.add_argument("--pipeline", action="store_true", help="add that part, which installs 6 GB")
    parser.add_argument("--repeats", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--seconds", type=float, default=0.25, help="for a row; slow ones get a multiple (%(default)s)")
    parser.add_argument("--out", type=Path, default=ROOT / ".cache/compare/result", metavar="FOLDER")
    args = parser.parse_args()
    if args.repeats < 1 or args.seconds <= 0:
        parser.error("--repeats and --seconds must be positive")
    parts = [part for part in PARTS if part in args.parts or (part == "pipeline" and args.pipeline)]
    args.out.mkdir(parents=True, exist_ok=True)

    document = {
        "date": datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
        "machine": machine.describe(),
        "versions": machine.versions(),
        "settings": {"parts": parts, "repeats": args.repeats, "seconds": args.seconds},
    }
    results: Results = {}
    for repeat in range(args.repeats):
        for part in parts:
            print(f"repeat {repeat + 1} of {args.repeats}: {part}", file=sys.stderr)
            for key, figures in PARTS[part](repeat, args.seconds):
                results.setdefault(key, []).append(figures)
    measured = {"rows": summarise(results), "goals": list(goals.judge(results))}
    (args.out / "result.json").write_text(json.dumps(document | measured, indent=1) + "\n")
    plots.draw(results, args.out)
    print(goals.markdown(results))
    print(f"wrote {args.out}", file=sys.stderr)


if __name__ == "__main__":
    main()
