"""ONNX graphs with control inputs and implicit state."""

import numpy as np
import pytest
from served import shared_repository, start_with_grpc, together

from graphs import ONE_INSTANCE, add, entry, graph, node, tensor

# A batch runs once two sequences have a request.
STRATEGIES = {
    "direct": "direct { max_queue_delay_microseconds: 100000000 minimum_slot_utilization: 0.6 }",
    "oldest": "oldest { max_candidate_sequences: 3 preferred_batch_size: 2 max_queue_delay_microseconds: 100000000 }",
}
TOTALS = """max_batch_size: 3 sequence_batching { max_sequence_idle_microseconds: 100000000 %s
    control_input { name: "start" control { kind: CONTROL_SEQUENCE_START bool_false_true: [false, true] } }
    control_input { name: "id" control { kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_UINT64 } }
    state { input_name: "before" output_name: "after" data_type: TYPE_FP32 dims: 1 } }"""
HISTORY = """max_batch_size: 2 sequence_batching { max_sequence_idle_microseconds: 100000000
    oldest { max_candidate_sequences: 2 max_queue_delay_microseconds: 50000 }
    state { input_name: "before" output_name: "after" data_type: TYPE_FP32 dims: -1
        initial_state { name: "zero" data_type: TYPE_FP32 dims: 1 zero_data: true } } }"""


@pytest.fixture(scope="module")
def served(build):
    nodes = [node("Add", ["x", "before"], ["sum"]), node("Where", ["start", "x", "sum"], ["after"])]
    nodes += [node("Identity", ["after"], ["total"]), node("Identity", ["id"], ["whose"])]
    kinds = {"start": "BOOL", "id": "UINT64", "whose": "UINT64"}
    sides = ("x", "before", "start", "id"), ("total", "whose", "after")
    totals = graph(nodes, *([tensor(name, kinds.get(name, "FLOAT"), ["n", 1]) for name in side] for side in sides))
    history = graph(
        [node("Concat", ["before", "x"], ["after"], axis=1)],
        [tensor("x", "FLOAT", ["n", 1]), tensor("before", "FLOAT", ["n", "past"])],
        [tensor("after", "FLOAT", ["n", "now"])],
    )
    with shared_repository(build) as repository:
        for name, strategy in STRATEGIES.items():
            add(repository, name, totals, ONE_INSTANCE + TOTALS % strategy)  # its tensors come from the graph
        tensors = entry("input", "x", "FP32", 1) + entry("output", "after", "FP32", -1)
        add(repository, "history", history, ONE_INSTANCE + tensors + HISTORY)
        start_with_grpc(repository)
        yield repository


def step(sequence, x, start=False):
    return {"inputs": {"x": np.float32([[x]])}, "params": {"sequence_id": sequence, "sequence_start": start}}


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_sequences_share_batches_and_keep_their_own_states(served, strategy):
    assert not served.not_ready(strategy), served.log()
    model = served.world.connect(strategy)
    assert (list(model.inputs), list(model.outputs)) == (["x"], ["total", "whose"])
    for calls, totals in [
        ((step(1, 1, start=True), step(2, 10, start=True)), [1, 10]),
        ((step(2, 20), step(3, 100, start=True)), [30, 100]),  # a direct batch has a null request for the first seat
        ((step(3, 200), step(1, 2)), [300, 3]),
        ((step(1, 5, start=True), step(2, 30)), [5, 60]),
    ]:
        responses = together(model, *calls)
        assert [response["total"].item() for response in responses] == totals
        assert [response["whose"].item() for response in responses] == [call["params"]["sequence_id"] for call in calls]


def test_states_may_grow_and_differ_in_shape(served):
    model = served.world.connect("history")
    assert model.call(**step(1, 1, start=True))["after"].tolist() == [[0, 1]]
    longer, shorter = together(model, step(1, 2), step(2, 7, start=True))
    assert (longer["after"].tolist(), shorter["after"].tolist()) == ([[0, 1, 2]], [[0, 7]])
