"""Calls Python models that run on an emulated s390x, and checks their answers against this host's arithmetic."""

import json
import random
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import models, servers
from .doors import DOORS, Call, doors_for
from .tensors import DATATYPES, FLOATS, Tensor, encode, rounded, sample


def arithmetic(x: Tensor) -> list[Any]:
    if x.datatype == "BYTES":
        return [b"%d:%s" % (len(value), value) for value in x.values]
    if x.datatype in FLOATS:
        return rounded(x.datatype, [value * 2 + 1 for value in x.values])
    return [not value if x.datatype == "BOOL" else value // 3 + 1 for value in x.values]


def checks() -> Iterator[tuple[str, Tensor, list[Any]]]:
    """Yields a model, its input and the values of its output."""
    rng = random.Random(1)
    words = Tensor("BYTES", "BYTES", [1, 2], [b"left", b"wing"])
    doubles = Tensor("FP64", "FP64", [1, 2], [0.21946542841044636, 0.9776509135766875])
    for x in [words, doubles, *(sample(rng, datatype, [3, 5]) for datatype in DATATYPES)]:
        yield "echo", x, x.values
        if x.datatype == "BF16":  # Debian has no ml_dtypes, so no NumPy type for it
            continue
        yield "arithmetic", x, arithmetic(x)
        if x.datatype != "BYTES":
            memory = b"".join(encode(x.datatype, [value])[::-1] for value in x.values)
            yield "memory", x, [json.dumps(["big", True, memory.hex()]).encode()]


def main() -> int:
    results = []
    with tempfile.TemporaryDirectory() as folder:
        models.write(Path(folder), {name: models.CONFIGS[name] for name in ("echo", "arithmetic")} | models.MEMORY)
        with servers.tensorduct(Path(folder), servers.CACHE / "s390x" / "python") as server:
            for model, x, expected in checks():
                name = "REPORT" if model == "memory" else x.name + "_OUT"
                for door in doors_for(x.datatype):
                    answer = DOORS[door](server, Call(model, [x], [(name, {})]))
                    y = answer.get("outputs", {}).get(name, {})
                    results.append(y.get("region", y.get("data")) == expected and answer.get("inputs_intact", True))
                    if not results[-1]:
                        print(f"FAIL {model} {x.datatype} [{door}]\n    expected {expected}\n    got {answer}")
    print(f"{len(results)} calls to a big-endian Python, {results.count(False)} failed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
