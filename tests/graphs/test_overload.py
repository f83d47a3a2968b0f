"""Pipelines at a small budget must always drain: every call ends, with the right result, and the memory goes back."""

import collections
import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from daemon import Daemon, eventually
from describe import describe
from doors import Client, grpc_outputs, grpc_request, stream_responses
from library import TIMEOUT_SECONDS, Handles
from pipelines import Flood, chain, random_flood, random_pipelines
from reference import Reference, check
from repository import Model, write_repository

MIB = 1 << 20
RANDOM_BUDGET_BYTES = 32 * MIB


class Server:
    def __init__(self, daemon, models, compiled, budget_bytes):
        self.daemon, self.models = daemon, models
        write_repository(daemon.repository, models, compiled)
        daemon.serve("--budget", str(budget_bytes))

    def drain(self, flood, label):
        """Makes a flood's calls, and fails unless all are right and their tensors are released."""
        inputs = [flood.inputs(variant) for variant in range(flood.variants)]
        expected = [Reference(self.models).start(flood.step(0), arrays) for arrays in inputs]
        steps = [flood.step(number) for number in range(len(flood.programs))]
        streamed = [step for step in steps if step["how"] == "one_stream"]

        def call(step):
            variant = step["call"] % flood.variants
            with contextlib.closing(Client(self.daemon, handles)) as client:
                check(client.finish(client.start(step, inputs[variant])), expected[variant])

        def stream():
            requests = (grpc_request(s, inputs[s["call"] % flood.variants], str(s["call"])) for s in streamed)
            responses = collections.defaultdict(list)
            for response in stream_responses(self.daemon.rpc.ModelStreamInfer(requests, timeout=TIMEOUT_SECONDS)):
                responses[int(response.id)].append(grpc_outputs(streamed[0], response))
            for step in streamed:
                check(responses[step["call"]], expected[step["call"] % flood.variants])

        with contextlib.closing(Handles(self.daemon.socket)) as handles, ThreadPoolExecutor(len(steps) + 1) as pool:
            futures = [pool.submit(stream)] + [pool.submit(call, s) for s in steps if s["how"] != "one_stream"]
        errors = collections.Counter(repr(future.exception())[:600] for future in futures if future.exception())
        if errors:
            print(self.daemon.complaints())
            pytest.fail(
                f"{label}: {len(steps)} calls at once by {', '.join(flood.routes)}, with inputs of {flood.input_bytes} "
                f"bytes:\n{describe(self.models, steps[:1])}\n"
                + "".join(f"{count} failed with {error}\n" for error, count in errors.most_common(4)),
                pytrace=False,
            )
        eventually(lambda: not self.busy_links(), f"every call has ended and released its tensors, after {label}")

    def peers(self):
        status = self.daemon.status()
        instances = [instance for model in status["models"] for instance in model["instances"]]
        return [peer for peer in instances + status["backends"] if peer["pid"] != os.getpid()]

    def busy_links(self):
        links = [link for peer in self.peers() for link in peer["links"]]
        return [link for link in links if link["in_flight"] or link["lent_bytes"] or link["borrowed_bytes"]]

    def memory_bytes(self):
        return sum(peer["memory_bytes"] for peer in self.peers())


@pytest.fixture
def serve(command, compiled):
    with Daemon(command) as daemon:
        yield lambda models, budget_bytes: Server(daemon, models, compiled, budget_bytes)


def stage(times=1, seconds=0):
    return [
        {"op": "sleep", "seconds": seconds},
        {"op": "mix", "into": 1, "of": 0, "others": [0], "times": times, "shared": ""},
        {"op": "send", "outputs": [1], "drop": [0, 1], "recall": False},
    ]


def test_random_pipelines_drain(serve, pytestconfig, seed):
    models = random_pipelines(seed)
    server = serve(models, RANDOM_BUDGET_BYTES)
    idle_bytes = server.memory_bytes()
    count, only = pytestconfig.getoption("floods"), pytestconfig.getoption("flood")
    for number in range(count) if only is None else [only] * count:
        server.drain(random_flood(seed, number, models, RANDOM_BUDGET_BYTES), f"--seed {seed} --flood {number}")
    eventually(lambda: server.memory_bytes() <= idle_bytes, "the shared memory has gone back")


def test_an_ensemble_that_uses_a_model_twice(serve):
    a, b = Model("a", "triton", "Plain"), Model("b", "triton", "Plain")
    ensemble = chain("aba", a, b, a)
    server = serve([a, b, ensemble], 64 * MIB)
    for route in "http", "grpc":
        server.drain(Flood(ensemble, [[stage()] * 3] * 100, 2 * MIB, [route]), "a, b, a")


def test_one_stream_whose_first_call_is_slow(serve):
    steps = [Model("a", "triton", "Plain"), Model("b", "triton", "Plain", instances=2), Model("c", "triton", "Plain")]
    ensemble = chain("abc", *steps)
    programs = [[stage(), stage(seconds=2), stage()]] + [[stage()] * 3] * 47
    serve([*steps, ensemble], 64 * MIB).drain(Flood(ensemble, programs, 2 * MIB, ["one_stream"]), "a, b, c")


def test_a_batch_whose_outputs_fill_the_budget(serve):
    model = Model("batch", "triton", "Plain", batch_size=8, batch_delay_microseconds=30_000_000)
    flood = Flood(model, [[stage(times=8192)]] * 8, 4096, ["http", "grpc"], variants=8)
    serve([model], 256 * MIB).drain(flood, "a batch of 8 outputs of 32 MiB")
