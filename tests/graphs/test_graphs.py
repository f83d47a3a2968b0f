"""Random graphs of models must give what the same graphs give in one process, on copies.

The seed fixes the repository and the graphs, but not the scheduling. To look into a failure, run its graph alone with
the options that the failure prints. One that needs the graphs before it comes back with `--seed` alone.
"""

import contextlib
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest
from daemon import Daemon
from describe import describe
from doors import Client
from library import Handles
from machine import Keeper, Machine
from random_graphs import ALLOCATOR_BYTES, THRESHOLDS, random_graph, random_models
from reference import Reference, check
from repository import HERE, write_repository

GRAPHS_AT_ONCE = 2
CALLER_THREADS = 8
ENOUGH_FAILURES = 10
SHOWN_FAILURES = 3
VARIANTS = 2  # of a graph's inputs: some callers' tensors are equal, for a model to return twice, and others differ


class Environment(NamedTuple):
    name: str
    variables: dict
    thresholds: dict = THRESHOLDS
    launcher: tuple = ()  # the program that starts the daemon


ENVIRONMENTS = [
    Environment("with_allocator", {"TENSORDUCT_ALLOCATOR": "all"}, THRESHOLDS | {ALLOCATOR_BYTES: 2}),
    Environment("without_allocator", {"TENSORDUCT_NATIVE": "off"}),
    # Only tensors that are mapped, not copied, can tell such a kernel from another.
    Environment(
        "old_kernel",
        {"TENSORDUCT_ALLOCATOR": "all"},
        {257 << 10: 20, ALLOCATOR_BYTES: 1},
        (sys.executable, HERE / "old_kernel.py"),
    ),
]


class Run:
    """Runs graphs on one daemon, and collects the failures."""

    def __init__(self, daemon, environment, seed, models):
        self.daemon, self.environment, self.seed, self.models = daemon, environment, seed, models
        self.reference = Reference(models)
        self.handles = daemon.enter_context(contextlib.closing(Handles(daemon.socket)))
        self.thread = threading.local()
        self.callers = daemon.enter_context(ThreadPoolExecutor(CALLER_THREADS, initializer=self.start_thread))
        self.failures = []

    def start_thread(self):
        self.thread.keeper = Keeper()

    def graph(self, number):
        if len(self.failures) >= ENOUGH_FAILURES:
            return
        graph = random_graph(self.seed, number, self.models, self.environment.thresholds)
        expected = [self.reference.run(graph.program, salt=salt) for salt in range(min(graph.callers, VARIANTS))]
        with contextlib.closing(Handles(self.daemon.socket)) as new_handles:
            handles = new_handles if graph.new_handles else self.handles
            calls = [self.callers.submit(self.caller, graph, handles, expected, n) for n in range(graph.callers)]
            errors = [call.exception() for call in calls]
        if any(errors):
            self.failures.append(self.explain(graph, next(filter(None, errors))))

    def caller(self, graph, handles, expected, number):
        with contextlib.closing(Client(self.daemon, handles)) as client:
            for repeat in range(graph.repeats):
                salt = (number + repeat) % len(expected)
                self.thread.keeper.check()
                check(list(Machine(client, self.thread.keeper, [], salt).run(graph.program)), expected[salt])

    def explain(self, graph, error):
        """A kept tensor that changes is noticed by a later graph, but is the story of the one that kept it."""
        keeping = re.search(r"kept in graph (\d+)", str(error))
        if keeping:
            graph = random_graph(self.seed, int(keeping[1]), self.models, self.environment.thresholds)
        return (
            f"--seed {self.seed} --graph {graph.number} -k {self.environment.name}: "
            f"{type(error).__name__}: {str(error)[:1500]}\n"
            f"{graph.callers} callers each ran this {graph.repeats} times:\n{describe(self.models, graph.program)}"
        )


@pytest.mark.parametrize("environment", ENVIRONMENTS, ids=lambda environment: environment.name)
def test_random_graphs(command, compiled, pytestconfig, seed, environment):
    count, only = pytestconfig.getoption("graphs"), pytestconfig.getoption("graph")
    first = count * ENVIRONMENTS.index(environment)
    numbers = range(first, first + count) if only is None else [only] * count
    models = random_models(seed)
    with Daemon(command, **environment.variables) as daemon:
        write_repository(daemon.repository, models, compiled)
        daemon.serve("--allow-client-shm", launcher=environment.launcher)
        run = Run(daemon, environment, seed, models)
        with ThreadPoolExecutor(GRAPHS_AT_ONCE) as pool:
            list(pool.map(run.graph, numbers))
        print(daemon.complaints())
        assert not re.search("Sanitizer|: runtime error: ", daemon.log()), "a sanitizer has stopped a C model"
    if run.failures:
        shortest = sorted(run.failures, key=lambda text: text.count("\n"))[:SHOWN_FAILURES]
        pytest.fail(f"{len(run.failures)} graphs failed. The shortest:\n\n" + "\n\n".join(shortest), pytrace=False)
