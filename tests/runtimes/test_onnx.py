"""ONNX graphs that load, behind one daemon."""

import os

import ml_dtypes
import numpy as np
import pytest
import tensorduct
import tritonclient.grpc
from conftest import fails
from served import WHEN_FULL, shared_repository, start_with_grpc, together
from tritonclient.utils import shared_memory

from graphs import ONE_INSTANCE, add, entry, graph, node, tensor, unary

LARGE = 1 << 18  # elements
VECTORS = ONE_INSTANCE + entry("input", "x", "FP32", -1) + entry("output", "y", "FP32", -1)
TYPES = {"BOOL": "BOOL", "FLOAT16": "FP16", "FLOAT": "FP32", "DOUBLE": "FP64", "BFLOAT16": "BF16"} | {
    f"{kind}{bits}": f"{kind}{bits}" for kind in ("INT", "UINT") for bits in (8, 16, 32, 64)
}
NUMPY_NAMES = {"FLOAT": "float32", "BFLOAT16": ml_dtypes.bfloat16}
BATCH_INPUTS = {
    "ELEMENT_COUNT": [2, 6],
    "ACCUMULATED_ELEMENT_COUNT": [2, 8],
    "ACCUMULATED_ELEMENT_COUNT_WITH_ZERO": [0, 2, 8],
    "MAX_ELEMENT_COUNT_AS_SHAPE": [0] * 6,
    "ITEM_SHAPE": [2, 3, 3],
    "ITEM_SHAPE_FLATTEN": [2, 3, 3],
}


def add_plain_models(repository):
    add(repository, "bare", unary("Neg", ["n", 3]))
    identities = [node("Identity", [f"x_{kind}"], [f"y_{kind}"]) for kind in TYPES]
    sides = [[tensor(f"{side}_{kind}", kind, [1, "n"]) for kind in TYPES] for side in "xy"]
    add(repository, "types", graph(identities, *sides), ONE_INSTANCE)

    weighted = graph(
        [node("Add", ["x", "w"], ["y"])],
        [tensor("x", "FLOAT", [512])],
        [tensor("y", "FLOAT", [512])],
        w=np.arange(512, dtype=np.float32),
    )
    external = {"save_as_external_data": True, "location": "weights.bin"}
    assert add(repository, "folder", weighted, ONE_INSTANCE, "model.onnx/model.onnx", **external).stat().st_size < 512

    odd = graph(
        [node("StringConcat", ["text", "suffix"], ["joined"]), node("Mul", ["number", "factor"], ["product"])],
        [
            tensor("text", "STRING", ["n", 2]),
            tensor("suffix", "STRING", []),
            tensor("number", "FLOAT", []),
            tensor("factor", "FLOAT", []),
        ],
        [tensor("joined", "STRING", ["n", 2]), tensor("product", "FLOAT", [])],
        factor=np.array(10, np.float32),
    )
    config = (
        entry("input", "text", "STRING", [-1, 2])
        + entry("input", "suffix", "STRING", 1)
        + entry("input", "number", "FP32", [1, 1])
        + entry("input", "factor", "FP32", 1, "optional: true")
    )
    add(repository, "odd", odd, ONE_INSTANCE + config)


def add_large_models(repository):
    add(repository, "symbols", unary("Neg", ["n"]), VECTORS)
    doubled = [node("Concat", ["x", "x"], ["y"], axis=0)]
    add(repository, "learnt", graph(doubled, [tensor("x", "FLOAT", [None])], [tensor("y", "FLOAT", [None])]), VECTORS)
    # As exporters do, it gives the output a symbol that is not true of it.
    positives = [node("Greater", ["x", "zero"], ["mask"]), node("Compress", ["x", "mask"], ["y"])]
    sides = [tensor("x", "FLOAT", ["n"])], [tensor("y", "FLOAT", ["n"])]
    add(repository, "positives", graph(positives, *sides, zero=np.array(0, np.float32)), VECTORS)
    same = [tensor("x", "FLOAT", ["n"])]
    constant = np.arange(LARGE, dtype=np.float32)
    add(repository, "through", graph([], same, [*same, tensor("c", "FLOAT", [LARGE])], c=constant), ONE_INSTANCE)


def add_batching_models(repository):
    lookup = graph(
        [
            node("Gather", ["table", "x"], ["y"]),
            node("Shape", ["x"], ["shape"]),
            node("Expand", ["shape", "shape"], ["rows"]),
        ],
        [tensor("x", "INT64", ["n"])],
        [tensor("y", "FLOAT", ["n", 2]), tensor("rows", "INT64", ["n"])],
        table=np.float32([[0, 1], [2, 3], [4, 5]]),
    )
    add(repository, "lookup", lookup, ONE_INSTANCE + WHEN_FULL)

    total = graph(
        [node("ReduceSum", ["x"], ["y"])], [tensor("x", "FLOAT", ["n", 1])], [tensor("y", "FLOAT", ["one", 1])]
    )
    total.graph.node[0].input.append("axes")
    total.graph.input.append(tensor("axes", "INT64", ["m"]))
    config = entry("input", "x", "FP32", 1) + entry("input", "axes", "INT64", 1, "reshape {}")
    add(repository, "total", total, ONE_INSTANCE + "max_batch_size: 4 " + config + entry("output", "y", "FP32", 1))

    # Every row of an output has the whole of one batch_input.
    nodes = [node("Neg", ["x"], ["y"]), node("Shape", ["row"], ["rows"], end=1)]
    nodes.append(node("Concat", ["rows", "one"], ["repeats"], axis=0))
    inputs = [tensor("x", "FLOAT", ["all"]), tensor("row", "BOOL", ["n", 1])]
    outputs = [tensor("y", "FLOAT", ["all"])]
    config = entry("input", "x", "FP32", -1, "allow_ragged_batch: true") + entry("input", "row", "BOOL", 1)
    config += entry("output", "y", "FP32", -1) + 'batch_output { target_name: "y" source_input: "x" } '
    for kind in BATCH_INPUTS:
        nodes += [node("Flatten", [kind], [f"{kind}_flat"], axis=0)]
        nodes += [node("Tile", [f"{kind}_flat", "repeats"], [f"{kind}_seen"])]
        inputs.append(tensor(kind, "INT32", [None] * (2 if kind == "ITEM_SHAPE" else 1)))
        outputs.append(tensor(f"{kind}_seen", "INT32", [None, None]))
        config += f'batch_input {{ kind: BATCH_{kind} target_name: "{kind}" data_type: TYPE_INT32 source_input: "x" }} '
        config += entry("output", f"{kind}_seen", "INT32", -1)
    ragged = graph(nodes, inputs, outputs, one=np.int64([1]))
    add(repository, "ragged", ragged, ONE_INSTANCE + WHEN_FULL + "max_batch_size: 3 " + config)


@pytest.fixture(scope="module")
def served(build):
    with shared_repository(build) as repository:
        add_plain_models(repository)
        add_large_models(repository)
        add_batching_models(repository)
        with tritonclient.grpc.InferenceServerClient(
            start_with_grpc(repository, "--allow-client-shm")
        ) as repository.client:
            yield repository


def connect(served, name):
    assert not served.not_ready(name), served.log()
    return served.world.connect(name)


def copied_by(served, name):
    (model,) = [model for model in served.world.status()["models"] if model["name"].startswith(name)]
    return sum(instance["copied_bytes"] for instance in model["instances"])


def test_a_graph_with_no_config_is_completed_as_on_triton(served):
    config = served.client.get_model_config("bare", as_json=True)["config"]
    assert (config["backend"], config["platform"]) == ("onnxruntime", "onnxruntime_onnx")
    assert (config["max_batch_size"], config["dynamic_batching"]) == (4, {"preferred_batch_size": [4]})
    assert config["input"] == [{"name": "x", "data_type": "TYPE_FP32", "dims": ["3"]}]
    assert config["output"] == [{"name": "y", "data_type": "TYPE_FP32", "dims": ["3"]}]
    assert config["instance_group"][0]["count"] == 2
    x = tritonclient.grpc.InferInput("x", [2, 3], "FP32").set_data_from_numpy(np.float32([[1, 2, 3], [4, 5, 6]]))
    assert served.client.infer("bare", [x]).as_numpy("y").tolist() == [[-1, -2, -3], [-4, -5, -6]]


@pytest.mark.parametrize("size", [0, 3, LARGE])
def test_every_numeric_datatype_goes_through(served, size):
    values = np.arange(size).reshape(1, size) % 100
    inputs = {f"x_{kind}": values.astype(NUMPY_NAMES.get(kind, kind.lower())) for kind in TYPES}
    response = connect(served, "types").call(inputs)
    for kind in TYPES:
        np.testing.assert_array_equal(response[f"y_{kind}"], inputs[f"x_{kind}"], strict=True)


def test_external_data_is_found_in_a_folder(served):
    y = connect(served, "folder").call({"x": np.ones(512, np.float32)})["y"]
    assert y.tolist() == list(range(1, 513))


def test_strings_scalars_and_optional_inputs(served):
    model = connect(served, "odd")
    inputs = {"text": [["é", ""], ["a\0b", "c"]], "suffix": ["!"], "number": [[2.0]]}
    response = model.call(inputs)
    assert response["joined"].tolist() == [["é!".encode(), b"!"], [b"a\0b!", b"c!"]]
    assert response["product"].tolist() == [20]
    assert model.call(inputs | {"factor": [3.0]})["product"].tolist() == [6]
    with fails("INVALID_ARGUMENT", "input 'suffix' is not UTF-8"):
        model.call(inputs | {"suffix": [b"\xff"]})


def test_an_output_whose_shape_the_graph_states_is_never_copied(served):
    model = connect(served, "symbols")
    responses = []
    for size in LARGE, LARGE + 1, LARGE:
        x = model.empty((size,), np.float32)
        x[:] = np.arange(size) + len(responses)
        responses.append((-x, model.call({"x": x})["y"]))
    for expected, y in responses:
        np.testing.assert_array_equal(y, expected)
    del responses, y
    for turn in range(4):  # now in the same blocks each time
        x[:] = turn
        assert (model.call({"x": x})["y"] == -turn).all()
    assert copied_by(served, "symbols") == 0


def test_an_output_whose_shape_repeats_is_copied_only_once(served):
    model = connect(served, "learnt")
    for turn in range(3):
        x = np.arange(LARGE, dtype=np.float32) + turn
        np.testing.assert_array_equal(model.call({"x": x})["y"], np.tile(x, 2))
    assert copied_by(served, "learnt") == 2 * x.nbytes


def test_a_wrong_forecast_changes_no_result(served):
    model = connect(served, "positives")
    for negatives in 0, 5, 5, 7, 0:
        x = np.arange(1, LARGE + 1, dtype=np.float32)
        x[:negatives] = -1
        np.testing.assert_array_equal(model.call({"x": x})["y"], x[negatives:])


def test_an_output_may_be_an_input_or_a_constant(served):
    model = connect(served, "through")
    assert model.call({"x": [1.0, 2.0]}, outputs=["x"])["x"].tolist() == [1, 2]
    for turn in range(2):
        x = np.full(LARGE, turn + 7, np.float32)
        response = model.call({"x": x})
        np.testing.assert_array_equal(response["x"], x)
        np.testing.assert_array_equal(response["c"], np.arange(LARGE))


def test_a_clients_shared_memory_is_read_and_written(served):
    x = np.arange(LARGE, dtype=np.float32)
    region = shared_memory.create_shared_memory_region("r", f"/tensorduct-test-{os.getpid()}", 2 * x.nbytes)
    try:
        shared_memory.set_shared_memory_region(region, [x])
        served.client.register_system_shared_memory("r", f"/tensorduct-test-{os.getpid()}", 2 * x.nbytes)
        given, wanted = tritonclient.grpc.InferInput("x", [LARGE], "FP32"), tritonclient.grpc.InferRequestedOutput("y")
        given.set_shared_memory("r", x.nbytes)
        wanted.set_shared_memory("r", x.nbytes, offset=x.nbytes)
        served.client.infer("symbols", [given], outputs=[wanted])
        y = shared_memory.get_contents_as_numpy(region, np.float32, [LARGE], offset=x.nbytes).copy()
    finally:
        shared_memory.destroy_shared_memory_region(region)
    np.testing.assert_array_equal(y, -x)


def test_requests_are_joined_for_one_run_and_get_their_own_rows_and_outputs(served):
    first, second, third = together(
        connect(served, "lookup"),
        {"inputs": {"x": [[2]]}},
        {"inputs": {"x": [[0], [1]]}, "outputs": ["y"]},
        {"inputs": {"x": [[1]]}, "outputs": ["rows"]},
    )
    assert {name: array.tolist() for name, array in first.items()} == {"y": [[4, 5]], "rows": [[4]]}
    assert {name: array.tolist() for name, array in second.items()} == {"y": [[0, 1], [2, 3]]}
    assert {name: array.tolist() for name, array in third.items()} == {"rows": [[4]]}


def test_a_bad_request_fails_alone(served):
    good, bad = together(connect(served, "lookup"), {"inputs": {"x": [[0], [1]]}}, {"inputs": {"x": [[0], [9]]}})
    assert good["y"].tolist() == [[0, 1], [2, 3]]
    assert isinstance(bad, tensorduct.Error) and bad.code.name == "INVALID_ARGUMENT"
    assert "model 'lookup'" in str(bad) and "out of data bounds" in str(bad)


def test_an_output_that_does_not_follow_the_batch_is_named(served):
    with fails("INTERNAL", "failed to split the output tensor 'y'", "[1,1]", "2 rows"):
        connect(served, "total").call({"x": [[1.0], [2.0]], "axes": [[0], [1]]})


def test_ragged_inputs_are_flattened_described_and_scattered(served):
    parts = [[[1.0, 2.0]], [[3.0, 4.0, 5.0], [6.0, 7.0, 8.0]]]
    calls = [{"inputs": {"x": part, "row": [[True]] * len(part)}} for part in parts]
    for part, response in zip(parts, together(connect(served, "ragged"), *calls), strict=True):
        assert (-response["y"]).tolist() == part
        for kind, expected in BATCH_INPUTS.items():
            assert response[f"{kind}_seen"].tolist() == [expected] * len(part), kind
