"""tritonclient over HTTP and gRPC, blocking and with asyncio."""

import numpy as np
import pytest
from wire import DATATYPES, LARGE, RAW_DOORS, assert_same, refused, sample, stepped

ONE = np.uint8([1])


def test_health_and_server_metadata(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("vector") and client.is_model_ready("lab", "1")
    assert not client.is_model_ready("absent") and not client.is_model_ready("vector", "2")
    extensions = {"binary_tensor_data", "classification", "model_repository", "statistics", "system_shared_memory"}
    assert extensions <= set(client.json("get_server_metadata")["extensions"])


def test_model_metadata(client):
    def described(model, side):
        metadata = client.json("get_model_metadata", model)
        assert (metadata["name"], metadata["versions"]) == (model, ["1"])
        return [(t["name"], t["datatype"], [int(d) for d in t.get("shape", [])]) for t in metadata[side]]

    assert described("scores", "inputs") == [("x", "FP32", [-1, 3])]
    assert described("scale", "outputs") == [("y", "FP32", [-1]), ("sum", "FP32", [])]
    assert ("BYTES", "BYTES", [-1]) in described("types", "inputs")


def test_model_config(client):
    def config(model):
        reply = client.json("get_model_config", model)
        return reply["config"] if client.is_grpc else reply

    assert config("scores")["max_batch_size"] == 4
    assert config("scores")["input"][0]["dims"] == (["3"] if client.is_grpc else [3])
    assert config("count")["model_transaction_policy"]["decoupled"] is True
    assert [(t["name"], t["data_type"]) for t in config("lab")["input"]] == [("x", "TYPE_UINT8")]
    assert "sequence_batching" not in config("scores")


@pytest.mark.parametrize("model", ["vector", "lab"])
def test_inference(client, model):
    for size in [0, 64, 5 * LARGE]:
        x = sample("UINT8", (size,))
        result = client.infer(model, [client.input("x", x)], model_version="1", request_id="é 7")
        assert_same(result.as_numpy("next"), x + 1)
        assert_same(result.as_numpy("same"), x)
        reply = result.get_response()
        fields = [
            getattr(reply, key) if client.is_grpc else reply[key] for key in ("model_name", "model_version", "id")
        ]
        assert fields == [model, "1", "é 7"]


def test_every_datatype_in_one_call(client):
    arrays = {name: sample(name, (31, 37)) for name in DATATYPES}
    result = client.infer("arithmetic", [client.input(name, array) for name, array in arrays.items()])
    for name, array in arrays.items():
        assert_same(result.as_numpy(f"{name}.next"), stepped(array))


def test_parameters_go_both_ways(client):
    sent = {"flag": True, "number": -(2**63), "text": "é"}
    reply = client.infer("parameters", [client.input("x", ONE)], parameters=sent, priority=1).get_response()
    if client.is_grpc:
        got = {key: getattr(value, value.WhichOneof("parameter_choice")) for key, value in reply.parameters.items()}
    assert (got if client.is_grpc else reply["parameters"]) == sent


def test_errors(client):
    inputs = [client.input("x", ONE)]
    for method in (client.get_model_metadata, client.get_model_config, client.get_inference_statistics):
        with refused("NOT_FOUND", "absent"):
            method("absent")
    with refused("NOT_FOUND", "absent"):
        client.infer("absent", inputs)
    with refused("NOT_FOUND", "vector"):
        client.infer("vector", inputs, model_version="2")
    with refused("INTERNAL", "failed as asked"):
        client.infer("vector", inputs, parameters={"fail": True})
    with refused("UNIMPLEMENTED", "decoupled"):
        client.infer("count", inputs)


def test_classification(client):
    def top(model, x, count):
        output = client.module.InferRequestedOutput("y", class_count=count)
        return client.infer(model, [client.input("x", np.float32(x))], outputs=[output]).as_numpy("y").tolist()

    assert top("scores", [[0.25, 0.5, -1], [3, 1, 2]], 2) == [
        [b"0.500000:1:bee", b"0.250000:0:ant"],
        [b"3.000000:0:ant", b"2.000000:2:cat"],
    ]
    assert top("scale", [1, 4], 5) == [b"8.000000:1", b"2.000000:0"]
    output = client.module.InferRequestedOutput("BYTES.same", class_count=1)
    with refused("INVALID_ARGUMENT", "BYTES.same"):
        client.infer("arithmetic", [client.input("BYTES", sample("BYTES", (1, 2)))], outputs=[output])


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_compression(client, algorithm):
    x = sample("UINT8", (LARGE,)) & 3
    prefixes = [""] if client.is_grpc else ["request_", "response_"]
    options = {f"{prefix}compression_algorithm": algorithm for prefix in prefixes}
    assert_same(client.infer("vector", [client.input("x", x)], **options).as_numpy("next"), x + 1)


@pytest.mark.parametrize("model", ["vector", "lab"])
@pytest.mark.parametrize("door", RAW_DOORS)
def test_concurrent_calls_get_their_own_replies(server, pool, door, model):
    arrays = [np.full(1 + 997 * i, i, np.uint8) for i in range(64)]
    for x, got in zip(arrays, pool.map(lambda x: server.call(door, model, x), arrays), strict=True):
        assert_same(got["next"], x + 1)
