"""Identity models on real Triton and on tensorduct, one server at a time."""

import tempfile
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from conformance import models, servers, triton
from conformance.loads import Analyzer

from . import interleaved
from .results import MIB, Key, Rows

VECTORS = models.pair("UINT8", [-1])
STEPS = ", ".join(
    f'{{ model_name: "step{i}" model_version: -1 input_map {{ key: "X" value: "{source}" }} '
    f'output_map {{ key: "X_OUT" value: "{target}" }} }}'
    for i, (source, target) in enumerate([("X", "A"), ("A", "B"), ("B", "X_OUT")])
)
ENSEMBLE = f'name: "ensemble"\nplatform: "ensemble"\n{VECTORS}ensemble_scheduling {{ step [{STEPS}] }}\n'


class Starter(Protocol):
    def __call__(self, repository: Path) -> AbstractContextManager[servers.Server]: ...


def in_order(repeat: int) -> list[tuple[str, Starter]]:
    """The server that goes first changes with each repeat."""
    starters: list[tuple[str, Starter]] = [("triton", triton.serve), ("tensorduct", servers.tensorduct)]
    return starters[::-1] if repeat % 2 else starters


def analyze(server: servers.Server, model: str, size: int, shared: bool, seconds: float) -> dict[str, str]:
    """Returns perf_analyzer's report, after a run to warm up."""
    warm_up_ms, window_ms = 150, max(150, round(2000 * seconds))
    Analyzer("grpc", size, warm_up_ms, shared=shared, model=model).report(server)
    return Analyzer("grpc", size, window_ms, shared=shared, model=model).report(server)


def stub_nanos(report: dict[str, str]) -> float:
    return 1000 * sum(float(report[f"Server Compute {phase}"]) for phase in ("Input", "Infer", "Output"))


def identity(repeat: int, seconds: float) -> Rows:
    with tempfile.TemporaryDirectory() as folder:
        repository = Path(folder)
        models.write(repository, {f"step{i}": VECTORS for i in range(3)}, "identity_model.py")
        (repository / "ensemble/1").mkdir(parents=True)
        (repository / "ensemble/config.pbtxt").write_text(ENSEMBLE)
        for name, start in in_order(repeat):
            with start(repository) as server:
                report = analyze(server, "ensemble", 4 * MIB, True, seconds)
                yield Key("ensemble", name, 4 * MIB), {"p50_ns": 1000 * float(report["p50 latency"])}
                for size in (64, 4 * MIB) if name == "triton" else ():
                    inline, shared = (stub_nanos(analyze(server, "step0", size, way, seconds)) for way in (False, True))
                    mean = min(inline, shared)  # which stands for the median too, since Triton keeps none
                    yield Key("stub", name, size), dict(mean_ns=mean, p50_ns=mean, inline_ns=inline, shared_ns=shared)
            if name == "tensorduct":
                for key, figures in interleaved.bench("handoff", "python-triton-api", "64,4MiB", 4 * seconds):
                    yield Key("stub", name, key.bytes), figures | {"mean_ns": 1e9 / figures["calls_per_s"]}
