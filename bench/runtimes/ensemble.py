"""The embedding example under gRPC clients that each send one sentence at a time, and its code in this process."""

import contextlib
import itertools
import random
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import tritonclient.grpc
from client import embed
from download import download
from in_process import InProcess

from .daemon import ROOT, serving

CLIENTS = 16
BATCH_SIZE = 8  # the example's max_batch_size
INSTANCES = 2  # of its ONNX step
ROUNDS = 3
WORDS = "a the old quick river engine market child reads builds crosses near under every morning winter".split()  # noqa: SIM905

Embedder = Callable[[list[str]], object]


def sentences_per_second(embedders: Sequence[Embedder], batch_size: int, seconds: float) -> float:
    """Each embedder has a thread, and the same stream of sentences of 5 to 25 words."""
    chance = random.Random(1)
    sentences = [" ".join(chance.choices(WORDS, k=chance.randint(5, 25))) for _ in range(256)]
    start = time.perf_counter()

    def work(embedder: Embedder) -> int:
        stream, count = itertools.cycle(sentences), 0
        while time.perf_counter() < start + seconds:
            embedder(list(itertools.islice(stream, batch_size)))
            count += batch_size
        return count

    with ThreadPoolExecutor(len(embedders)) as pool:
        return sum(pool.map(work, embedders)) / (time.perf_counter() - start)


def throughput(command: Path, seconds: float, cores: int) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as cleanup:
        repository = Path(shutil.copytree(ROOT / "examples/embeddings/models", Path(folder, "models")))
        download(repository)
        daemon = cleanup.enter_context(serving(command, repository))
        clients = [
            cleanup.enter_context(tritonclient.grpc.InferenceServerClient(daemon.grpc_address)) for _ in range(CLIENTS)
        ]
        whole = InProcess(repository, cores)
        halves = [InProcess(repository, max(cores // INSTANCES, 1)) for _ in range(INSTANCES)]
        np.testing.assert_allclose(embed(clients[0], WORDS[:BATCH_SIZE]), whole.embed(WORDS[:BATCH_SIZE]), atol=1e-6)
        contenders: list[tuple[Sequence[Embedder], int]] = [
            ([partial(embed, client) for client in clients], 1),
            ([whole.embed], BATCH_SIZE),
            ([half.embed for half in halves], BATCH_SIZE),
        ]
        for contender in contenders:
            sentences_per_second(*contender, 0.3)
        turn_seconds = seconds / ROUNDS / len(contenders)
        rounds = [[sentences_per_second(*contender, turn_seconds) for contender in contenders] for _ in range(ROUNDS)]
        (counts,) = clients[0].get_inference_statistics("encode").model_stats
    served, one_loop, loops = (statistics.median(rates) for rates in zip(*rounds, strict=True))
    yield (
        f"embeddings, {CLIENTS} gRPC clients: {served:.0f} sentences/s in batches of "
        f"{counts.inference_count / counts.execution_count:.1f}; in process, in batches of {BATCH_SIZE}, "
        f"{one_loop:.0f} in one loop and {loops:.0f} in {INSTANCES} loops that share the cores; "
        f"{served / one_loop:.0%} and {served / loops:.0%} (goal: at least 90%)"
    )
