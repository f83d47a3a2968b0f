"""Hard and wrong requests, which every door must treat alike."""

import itertools

import numpy as np
import pytest
from wire import DOORS, RAW_DOORS, assert_same, grpc_request, refused, sample, tensor

PAIR = np.uint8([1, 2])
every_door = pytest.mark.parametrize("door", DOORS)


@every_door
@pytest.mark.parametrize("model", ["vector", "lab"])
def test_every_subset_of_outputs(server, door, model):
    names = ("pid", "same", "next")
    for subset in itertools.chain.from_iterable(itertools.combinations(names, count) for count in range(4)):
        assert set(server.call(door, model, PAIR, subset)) == set(subset or names)


@every_door
def test_floats_that_are_not_finite(server, door):
    for name in ["FP32", "FP64"] + ([] if door == "grpc-typed" else ["FP16", "BF16"]):
        x = np.array([[np.inf, -np.inf, -0.0, np.nan]], sample(name, (1,)).dtype)
        got = server.infer(door, "arithmetic", [tensor(name, x)], [f"{name}.same"])[f"{name}.same"]
        assert_same(got[:, :2], x[:, :2])
        assert got[0, 2] == 0 and np.isnan(got[0, 3])


@every_door
@pytest.mark.parametrize(
    "shape", [[1, 3], [1, 1], [1, 0], [-1, 2], [-1, -2], [2**32, 2**32], [2**62 + 1, 2], [1, 2**31]], ids=str
)
def test_data_that_does_not_fit_its_shape(server, door, shape):
    before = sum(backend["memory_bytes"] for backend in server.peers()[0])
    for name in ("INT32", "BYTES"):
        with refused("INVALID_ARGUMENT", f'"{name}"'):
            server.infer(door, "arithmetic", [tensor(name, sample(name, (1, 2)), shape=shape)])
    assert sum(backend["memory_bytes"] for backend in server.peers()[0]) <= before


@every_door
@pytest.mark.parametrize("model", ["vector", "lab"])
def test_tensors_that_the_model_does_not_have(server, door, model):
    x = tensor("x", PAIR)
    for inputs, outputs, *fragments in [
        ([], [], '"x"'),
        ([x, x], [], '"x"'),
        ([x, tensor("stray", PAIR)], [], "stray"),
        ([tensor("x", np.int32([1]))], [], '"x"', "INT32", "UINT8"),
        ([tensor("x", PAIR, datatype="UINT7", field="uint")], [], '"x"', "UINT7"),
        ([tensor("x", PAIR.reshape(1, 2))], [], '"x"'),
        ([x], ["stray"], "stray"),
        ([x], ["next", "next"], "next"),
    ]:
        with refused("INVALID_ARGUMENT", *fragments):
            server.infer(door, model, inputs, outputs)


@every_door
def test_a_batch_above_the_maximum(server, door):
    with refused("INVALID_ARGUMENT", "4"):
        server.call(door, "scores", np.zeros((5, 3), np.float32))


@pytest.mark.parametrize("door", RAW_DOORS)
@pytest.mark.parametrize("raw", [b"\5\0\0\0test", b"\3\0\0\0test", b"\0\0\0\4test", b"\0\0"])
def test_bytes_with_a_wrong_length(server, door, raw):
    with refused("INVALID_ARGUMENT", '"BYTES"'):
        server.infer(door, "arithmetic", [tensor("BYTES", np.frombuffer(raw, "u1"), datatype="BYTES", shape=[1, 1])])


@pytest.mark.parametrize("raw", [True, False])
def test_raw_contents_that_no_input_needs(server, raw):
    request = grpc_request("lab", [tensor("x", PAIR)], raw=raw)
    request.raw_input_contents.append(b"\1\2")
    with refused("INVALID_ARGUMENT", "raw_input_contents"):
        server.rpc.ModelInfer(request)
