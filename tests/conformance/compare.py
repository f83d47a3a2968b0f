"""Sends Triton and tensorduct the same requests, and fails on any difference that is not listed."""

import argparse
import random
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from . import control_cases, ensemble_cases, ensembles, inference_cases, models, scheduling_cases, servers, triton, wire
from .inference_cases import Case
from .known import KNOWN

DOCUMENT = servers.ROOT / "docs" / "conformance.md"


@dataclass
class Suite:
    """Cases that share a repository and a run of each server."""

    configs: dict[str, str]  # of the models that load at the start
    write_later: Callable[[Path], None]  # adds those that the cases load
    cases: list[Case]


def differences(theirs: Any, ours: Any, path: str = "") -> Iterator[tuple[str, str, str]]:
    """Yields a field and its two values. Keys that start with "#" are notes, and are not compared."""
    if isinstance(theirs, dict) and isinstance(ours, dict):
        for key in sorted(theirs | ours):
            if not key.startswith("#"):
                yield from differences(theirs.get(key, ...), ours.get(key, ...), f"{path}.{key}".lstrip("."))
    elif isinstance(theirs, list) and isinstance(ours, list) and len(theirs) == len(ours):
        for i, pair in enumerate(zip(theirs, ours, strict=True)):
            yield from differences(*pair, path=f"{path}.{i}")
    elif repr(theirs) != repr(ours):  # which tells 0.0 from -0.0 and True from 1, but not NaN from NaN
        yield path, *("absent" if value is ... else repr(value) for value in (theirs, ours))  # type: ignore[misc]


def ask(server: servers.Server, case: Case) -> wire.Answer:
    try:
        answer = case[1](server)
    except Exception as error:  # a dropped connection, or a reply that cannot be read
        answer = {"status": "BROKEN", "#error": repr(error)}
    server.check_alive(repr(case[0]))
    return answer


def judge(name: str, theirs: wire.Answer, ours: wire.Answer, seen: set[tuple[str, ...]]) -> list[str]:
    """Returns a case's faults, and adds the known differences that it shows to seen."""
    if theirs["status"] != ours["status"]:
        theirs, ours = {"status": theirs["status"]}, {"status": ours["status"]}
    elif ours["status"] == "BROKEN" or not (wire.succeeded(ours) or name.startswith("bad ")):
        return ["both servers fail it"]
    faults = []
    for difference in differences(theirs, ours):
        matches = {row for row in KNOWN if all(map(re.fullmatch, row[1:], (name, *difference)))}
        seen |= matches
        if not matches:
            faults.append("{}: Triton {:.200}, tensorduct {:.200}".format(*difference))
    return faults


def run(suite: Suite, seen: set[tuple[str, ...]], verbose: bool) -> int:
    """Returns how many cases failed."""
    failed = 0
    with tempfile.TemporaryDirectory() as folder:
        models.write(Path(folder), suite.configs)
        with triton.serve(Path(folder)) as reference, servers.tensorduct(Path(folder)) as product:
            suite.write_later(Path(folder))
            for case in suite.cases:
                theirs, ours = ask(reference, case), ask(product, case)
                faults = judge(case[0], theirs, ours, seen)
                failed += bool(faults)
                if faults or verbose:
                    print("FAIL" if faults else "ok", case[0], *(f"\n    {fault}" for fault in faults[:10]))
                    for server, answer in (("Triton", theirs), ("tensorduct", ours)):
                        note = answer if verbose else answer.get("#error")
                        if note:
                            print(f"    {server} says: {note!s:.1000}")
    return failed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="of the tensors' shapes and values")
    parser.add_argument("--only", default="", metavar="REGEX", help="run the cases whose names contain this")
    parser.add_argument("--verbose", action="store_true", help="print both answers to every case")
    args = parser.parse_args()
    rng = random.Random(args.seed)
    suites = [
        Suite(
            models.CONFIGS,
            partial(models.write, configs=models.LATE),
            [*inference_cases.cases(rng), *control_cases.cases()],
        ),
        Suite(ensembles.STEPS, ensembles.write, list(ensemble_cases.cases(rng))),
        Suite({"vector": models.CONFIGS["vector"]}, scheduling_cases.write, list(scheduling_cases.cases())),
    ]
    for suite in suites:
        suite.cases = [case for case in suite.cases if re.search(args.only, case[0])]
    total = sum(len(suite.cases) for suite in suites)
    if not total:
        parser.error("--only matches no case")

    seen: set[tuple[str, ...]] = set()
    failed = sum(run(suite, seen, args.verbose) for suite in suites if suite.cases)

    ids, documented = (
        {row[0] for row in KNOWN},
        set(
            re.findall(
                r"^\| `([a-z0-9-]+)` \|",
                DOCUMENT.read_text().partition("## Differences")[2].partition("\n## ")[0],
                re.M,
            )
        ),
    )
    stale = [f"{id} is in only one of known.py and {DOCUMENT.name}" for id in sorted(ids ^ documented)]
    stale += [f"{row} no longer occurs" for row in KNOWN if row not in seen and not args.only]
    for line in stale:
        print("FAIL", line)
    print(f"{total} cases, {failed} failed, {len({row[0] for row in seen})} known differences")
    return 1 if failed or stale else 0


if __name__ == "__main__":
    sys.exit(main())
