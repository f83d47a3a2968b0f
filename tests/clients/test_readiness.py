"""What makes a model ready, and that readiness decides nothing else."""

import os

import grpc
import numpy as np
import pytest
from servers import MODEL, eventually
from test_ensembles import add_chain
from wire import DOORS

ZERO = np.uint8([0])
OVER_A_SOCKET = [("grpc.default_authority", "localhost")]
PROBED = """
    def is_ready(self):
        here = Path(pb.get_model_dir())
        if (here / "slow").exists():
            with open(here / "slow", "a") as calls:
                calls.write("call ")
        while (here / "slow").exists():
            time.sleep(0.01)
        return not (here / "unwell").exists()
"""
FRAGILE = "\nassert not os.path.exists(pb.get_model_dir() + '/broken')"


def is_healthy(server, name):
    """Asks the health service of the control channel, in protobuf's own bytes."""
    with grpc.insecure_channel(f"unix://{server.directory}/s", OVER_A_SOCKET) as channel:
        answer = channel.unary_unary("/grpc.health.v1.Health/Check")(bytes([0x0A, len(name)]) + name.encode())
    return {b"\x08\x01": True, b"\x08\x02": False}[answer]


@pytest.fixture
def own_server(serve):
    server = serve([], "--model-control-mode", "explicit")
    yield server
    server.daemon.terminate()


def test_a_false_or_slow_is_ready_changes_only_readiness(own_server, connect, pool):
    server, client = own_server, connect("grpc", own_server)
    server.add("m", source=MODEL + PROBED)
    here = server.directory / "models/m/1"
    (here / "unwell").touch()
    client.load_model("m")
    assert not client.is_model_ready("m") and not client.is_server_ready() and not is_healthy(server, "m")
    assert [server.call(door, "m", ZERO)["next"].item() for door in DOORS] == [1] * len(DOORS)
    (here / "unwell").unlink()
    eventually(lambda: client.is_model_ready("m") and client.is_server_ready() and is_healthy(server, "m"))

    (here / "slow").touch()
    eventually((here / "slow").read_text)
    probes = [pool.submit(client.is_model_ready, "m") for _ in range(6)]
    assert server.call("http-json", "m", ZERO)["next"].item() == 1
    assert [probe.result() for probe in probes] == [False] * 6 and not client.is_server_ready()
    assert (here / "slow").read_text() == "call "
    (here / "slow").unlink()
    eventually(lambda: client.is_model_ready("m") and client.is_server_ready())


def test_an_ensemble_is_not_ready_while_a_step_is_in_a_crash_loop(own_server, connect):
    server, client = own_server, connect("http", own_server)
    server.add("step", source=MODEL + FRAGILE)
    add_chain(server, "inner", "step")
    add_chain(server, "outer", "inner")
    client.load_model("outer")
    assert client.is_model_ready("outer")

    (server.directory / "models/step/1/broken").touch()
    os.kill(server.call("http-json", "step", ZERO)["pid"].item(), 9)
    eventually(lambda: "AssertionError" in server.log())
    assert [client.is_model_ready(name) for name in ("step", "inner", "outer")] == [False] * 3
    (outer,) = (entry for entry in client.get_model_repository_index() if entry["name"] == "outer")
    assert outer["reason"] == 'it has a step "inner" that has a step "step" that has no ready instance'
    assert not is_healthy(server, "outer")

    (server.directory / "models/step/1/broken").unlink()
    eventually(lambda: is_healthy(server, "outer"))
    assert client.is_model_ready("outer") and server.call("http-json", "outer", ZERO)["next"].item() == 1


def test_an_ensemble_is_not_ready_without_a_step_that_it_did_not_start(own_server, connect):
    server, client = own_server, connect("http", own_server)
    stub = server.start(*server.build("examples/stub", ""))
    server.command("status", "--ready", "scale", "--wait", "60s")
    tensor = "data_type: TYPE_FP32 dims: -1"
    (server.directory / "models/scaled").mkdir()
    (server.directory / "models/scaled/config.pbtxt").write_text(
        f'platform: "ensemble" input {{ name: "x" {tensor} }} output {{ name: "y" {tensor} }} ensemble_scheduling {{'
        'step { model_name: "scale" input_map { key: "x" value: "x" } output_map { key: "y" value: "y" } } }'
    )
    client.load_model("scaled")
    assert client.is_model_ready("scaled")
    stub.kill()
    eventually(lambda: not client.is_model_ready("scaled"))
