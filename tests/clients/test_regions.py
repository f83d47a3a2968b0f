"""Clients' shared memory."""

import json
import os
import signal
import uuid
from pathlib import Path

import numpy as np
import pytest
from servers import declare, eventually
from tritonclient.utils import shared_memory
from wire import FAILURES, LARGE, RAW_DOORS, TYPES_PARAMETERS, assert_same, refused, sample, stepped, tensor

X = sample("UINT8", (LARGE,))
MODELS = ["vector", "reader", "gopher"]
both_doors = pytest.mark.parametrize("door", RAW_DOORS)


def test_tritonclient(client):
    name = f"clients-test-{uuid.uuid4()}"
    handle = shared_memory.create_shared_memory_region(name, f"/{name}", 2 * LARGE)
    try:
        shared_memory.set_shared_memory_region(handle, [X])
        client.register_system_shared_memory(name, f"/{name}", 2 * LARGE)
        with refused("ALREADY_EXISTS" if client.is_grpc else "INVALID_ARGUMENT", name):
            client.register_system_shared_memory(name, f"/{name}", 8)
        status = client.json("get_system_shared_memory_status", name)
        (entry,) = status["regions"].values() if client.is_grpc else status
        assert (entry["name"], entry["key"], int(entry["byte_size"])) == (name, f"/{name}", 2 * LARGE)
        x, outputs = client.input("x", X), [client.module.InferRequestedOutput(name) for name in ("next", "same")]
        x.set_shared_memory(name, LARGE)
        outputs[0].set_shared_memory(name, LARGE, offset=LARGE)
        assert_same(client.infer("vector", [x], outputs=outputs).as_numpy("same"), X)
        assert_same(shared_memory.get_contents_as_numpy(handle, np.uint8, [LARGE], LARGE).copy(), X + 1)
        client.unregister_cuda_shared_memory()
        client.unregister_system_shared_memory()
        client.unregister_system_shared_memory(name)
        with refused("NOT_FOUND", name):
            client.get_system_shared_memory_status(name)
        with refused("NOT_FOUND", name):
            client.infer("vector", [x])
    finally:
        shared_memory.destroy_shared_memory_region(handle)


@both_doors
@pytest.mark.parametrize("model", MODELS)
def test_inputs_go_by_reference(server, region, pool, gate, door, model):
    def copied():
        return sum(peer["copied_bytes"] for side in server.peers() for peer in side)

    before = copied()
    server.call(door, model, region.input("x", X), ["pid"])
    assert copied() == before
    call = pool.submit(server.call, door, model, region.input("x", X), ["next"], gate=gate)
    gate.wait("reached")
    region.input("x", ~X)  # a copy would not show this
    gate.open()
    assert_same(call.result()["next"], ~X + 1)


@both_doors
@pytest.mark.parametrize("model", ["vector", "gopher"])
@pytest.mark.parametrize("size", [64, 513, LARGE])
def test_a_model_that_writes_leaves_the_region_alone(server, region, door, model, size):
    item = region.input("x", X[:size])
    assert not server.call(door, model, item, write=True)["same"].any()
    assert_same(np.frombuffer(region.read(size), np.uint8), X[:size])
    assert_same(server.call(door, model, item)["same"], X[:size])
    assert_same(server.call(door, model, region.input("x", ~X[:size]))["same"], ~X[:size])


def test_a_model_that_declares_it_never_writes_cannot(server, region):
    with refused("INTERNAL", "read-only"):
        server.call("grpc-raw", "reader", region.input("x", X), write=True)
    assert_same(np.frombuffer(region.read(LARGE), np.uint8), X)


@pytest.mark.parametrize("model", ["vector", "reader"])
@pytest.mark.parametrize("size", [64, LARGE])
def test_a_kept_input_does_not_change(server, region, model, size):
    server.call("grpc-raw", model, region.input("x", X[:size]), ["pid"], keep=True)
    assert_same(server.call("grpc-raw", model, region.input("x", ~X[:size]))["same"], ~X[:size])
    assert_same(server.call("grpc-raw", model, X[:1], recall=True)["same"], X[:size])
    region.unregister()
    region.file.truncate(0)
    assert_same(server.call("grpc-raw", model, X[:1], recall=True)["same"], X[:size])


@both_doors
@pytest.mark.parametrize(("registered", "at"), [(0, 1), (0, 8), (0, 4100), (3, 0), (3, 5), (4096, 64)])
def test_any_offset(server, make_region, door, registered, at):
    region, x = make_region(server, offset=registered), sample("FP64", (100, 100))
    output = region.output("FP64.next", x.nbytes + 9, at=LARGE + at)
    server.infer(door, "arithmetic", [region.input("FP64", x, at)], [output])
    assert region.read(x.nbytes + 10, at=LARGE + at - 1) == b"\0" + stepped(x).tobytes() + bytes(9)


@both_doors
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("at", [0, 4096])
def test_an_output_over_its_input(server, region, door, model, at):
    outputs = [region.output("next", LARGE, at), region.output("same", LARGE, 2 * LARGE)]
    server.call(door, model, region.input("x", X), outputs)
    assert_same(np.frombuffer(region.read(LARGE, at), np.uint8), X + 1)
    assert_same(np.frombuffer(region.read(LARGE, 2 * LARGE), np.uint8), X)


@both_doors
def test_ranges_are_checked(server, region, door):
    item = region.input("x", X)
    for size, at in [(LARGE, 3 * LARGE + 1), (LARGE, -1), (LARGE, 2**63 - 1), (-1, 0), (LARGE - 1, 0)]:
        with refused("INVALID_ARGUMENT", '"x"'):
            server.call(door, "gopher", item | region.output("x", size, at))
        with refused("INVALID_ARGUMENT", '"next"'):
            server.call(door, "gopher", X, [region.output("next", size, at)])
    assert region.read(4 * LARGE) == X.tobytes() + bytes(3 * LARGE)
    for offset, size in [(0, 4 * LARGE + 1), (4 * LARGE, 1), (2**64 - 1, 2)]:
        with refused("INVALID_ARGUMENT"):
            server.get(
                "/v2/systemsharedmemory/region/r/register", {"key": region.name, "offset": offset, "byte_size": size}
            )


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("side", ["input", "output"])
@pytest.mark.parametrize("harm", ["unregister", "truncate"])
def test_a_region_that_goes_in_mid_call(server, region, pool, gate, model, side, harm):
    pid = server.call("grpc-raw", model, X[:1])["pid"]
    arguments = (region.input("x", X), ["next", "same"]) if side == "input" else (X, [region.output("next", LARGE)])
    victim = pool.submit(server.call, "http-binary", model, *arguments, gate=gate)
    gate.wait("reached")
    bystander = pool.submit(server.call, "grpc-raw", model, X, gate=gate)
    eventually(lambda: server.in_flight() == 2)
    region.unregister() if harm == "unregister" else region.file.truncate(0)
    gate.open()
    assert_same(bystander.result()["next"], X + 1)
    if harm == "truncate":
        assert isinstance(victim.exception(), FAILURES)
    else:
        reply = victim.result()
        assert_same(reply["next"] if side == "input" else np.frombuffer(region.read(LARGE), np.uint8), X + 1)
    assert server.call("grpc-raw", model, X[:1])["pid"] == pid
    eventually(lambda: not server.held())


@both_doors
@pytest.mark.parametrize("size", [64, LARGE])
def test_a_region_truncated_between_calls(server, region, door, size):
    item = region.input("x", X[:size])
    pid = server.call(door, "vector", item)["pid"]
    region.file.truncate(0)
    with refused(None):
        server.call(door, "vector", item)
    assert server.call(door, "vector", X[:1])["pid"] == pid


@both_doors
@pytest.mark.parametrize("model", ["arithmetic", "types"])
def test_bytes_in_a_region_are_checked(server, region, door, model):
    item = region.input("BYTES", np.array([[b""]], object), raw=(5000).to_bytes(4, "little") + bytes(4096))
    with refused("INVALID_ARGUMENT", '"BYTES"', "5000"):
        server.infer(door, model, [item], ["BYTES.same"], TYPES_PARAMETERS)


@pytest.mark.parametrize("flavour", ["http", "grpc"])
def test_a_key_names_only_a_file_in_shared_memory(server, connect, tmp_path, flavour):
    client, outside = connect(flavour, server), tmp_path / "outside"
    outside.write_bytes(bytes(4096))
    link, folder, pipe = (Path(f"/dev/shm/clients-test-{uuid.uuid4()}") for _ in range(3))
    try:
        link.symlink_to(outside)
        folder.symlink_to(tmp_path)
        os.mkfifo(pipe)
        for key in [
            f"../..{outside}",
            f"/../..{outside}",
            str(outside),
            link.name,
            f"{folder.name}/outside",
            pipe.name,
        ]:
            with refused("INVALID_ARGUMENT"):
                client.register_system_shared_memory("outside", key, 8)
    finally:
        for path in (link, folder, pipe):
            path.unlink(missing_ok=True)
    assert server.get("/v2/systemsharedmemory/status") == []


def test_the_number_of_regions(server, region):
    def register(name):
        server.get(f"/v2/systemsharedmemory/region/{name}/register", {"key": region.name, "byte_size": 8})

    try:
        for name in range(511):
            register(name)
        with refused(None, "512"):
            register("last")
        region.unregister()
        register("last")
    finally:
        server.get("/v2/systemsharedmemory/unregister", b"")


SUMS = """
import numpy as np
import triton_python_backend_utils as pb

class TritonPythonModel:
    def initialize(self, args):
        self.forwards = args["model_name"] == "forwards"

    def execute(self, requests):
        (request,) = requests
        if self.forwards:
            return [pb.InferenceRequest(model_name="sums", inputs=request.inputs(), requested_output_names=[]).exec()]
        sums = {tensor.name(): tensor.as_numpy().sum(dtype=np.int64) for tensor in request.inputs()}
        return [pb.InferenceResponse([pb.Tensor("y", np.int64([sums[name] for name in sorted(sums)]))])]
"""


def test_a_model_passes_many_new_regions_to_a_busy_model(serve, make_region, pool):
    """A socket holds fewer descriptors than this, so the rest must wait for the other model to read."""
    names = [f"x{i:03}" for i in range(400)]
    config = "".join(declare("input", name, "UINT8", [-1]) for name in names) + declare("output", "y", "INT64", [-1])
    server = serve(set(), "--allow-client-shm", "--model-control-mode=explicit")
    for name in ("sums", "forwards"):
        server.add(name, config, SUMS)
        server.get(f"/v2/repository/models/{name}/load", {})
    server.infer("grpc-raw", "forwards", [tensor(name, np.uint8([1])) for name in names])  # which links the two
    inputs = [make_region(server, 1024).input(name, np.full(1024, i % 256, np.uint8)) for i, name in enumerate(names)]
    models = json.loads(server.command("status", "--json"))["models"]
    (busy,) = [model["instances"][0]["pid"] for model in models if model["name"].startswith("sums")]
    os.kill(busy, signal.SIGSTOP)
    try:
        call = pool.submit(server.infer, "grpc-raw", "forwards", inputs)
        eventually(lambda: server.in_flight() == 2 or call.done())
    finally:
        os.kill(busy, signal.SIGCONT)
    assert call.result()["y"].tolist() == [i % 256 * 1024 for i in range(len(names))]
