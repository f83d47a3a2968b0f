"""Today's daemon runs models that were built or installed from a release, in one budget with its own."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import tensorduct as td
from daemon import Daemon
from models import add_chain, add_executable, add_triton_model
from tritonclient.grpc import service_pb2

MIB = 1 << 20
BUDGET_BYTES = 64 * MIB
STEPS = ["old_go.lab", "new_triton.lab", "old_python.lab", "old_environment.lab", "new_go.lab"]


@pytest.fixture(scope="module")
def daemon(old, new):
    with Daemon(new.command, PYTHONPATH="") as daemon:
        add_executable(daemon, "old_go.lab", old.peer("go"))
        add_executable(daemon, "old_python.lab", old.peer("python"))
        add_executable(daemon, "new_go.lab", new.peer("go"))
        add_triton_model(daemon, "old_environment.lab", old.environment)
        add_triton_model(daemon, "new_triton.lab", new.environment)
        add_chain(daemon, "chain", STEPS)
        daemon.serve("--budget", str(BUDGET_BYTES))
        yield daemon
        print(daemon.complaints())


def vector(size_bytes, start=0):
    return np.arange(size_bytes // 4, dtype=np.float32) + start


def call_chain(daemon, x):
    request = service_pb2.ModelInferRequest(model_name="chain", raw_input_contents=[x.tobytes()])
    request.inputs.add(name="x", datatype="FP32", shape=x.shape)
    [output] = daemon.rpc.ModelInfer(request, timeout=60).raw_output_contents
    assert np.array_equal(np.frombuffer(output, np.float32), 2 ** len(STEPS) * x)


@pytest.mark.parametrize("size_bytes", [4, 512, 516, 300_000, 2 * MIB])
def test_an_ensemble_of_both_versions(daemon, size_bytes):
    for number in range(6):  # enough for an allocator to learn the outputs
        call_chain(daemon, vector(size_bytes, number))


def test_the_ensemble_drains_at_a_small_budget(daemon):
    calls = 64
    with ThreadPoolExecutor(calls) as pool:
        list(pool.map(lambda number: call_chain(daemon, vector(2 * MIB, number)), range(calls)))


@pytest.mark.parametrize("language", ["go", "python"])
def test_a_released_program_counts_the_memory_of_todays(old, new, language):
    """The daemon is a fresh one, since a stub that has warm memory needs no more."""
    x = vector(14 * MIB)  # two such outputs fit in the budget and its overdraft, and three do not
    with Daemon(new.command, PYTHONPATH="") as daemon:
        peers = {"old.lab": old.peer(language), "new_go.lab": new.peer("go"), "new_python.lab": new.peer("python")}
        for name, peer in peers.items():
            add_executable(daemon, name, peer)
        daemon.serve("--budget", "16MiB")
        released, *todays = (daemon.enter_context(td.connect(name, socket=daemon.socket)) for name in peers)
        held = [model.call({"x": x}, ["double"], timeout=60)["double"] for model in todays]
        with pytest.raises(td.Error) as raised:
            released.call({"x": x}, ["double"], timeout=1)
        assert raised.value.code in (grpc.StatusCode.RESOURCE_EXHAUSTED, grpc.StatusCode.DEADLINE_EXCEEDED)
        assert all(np.array_equal(double, 2 * x) for double in held)
        held.clear()
        assert np.array_equal(released.call({"x": x}, ["double"], timeout=60)["double"], 2 * x)
