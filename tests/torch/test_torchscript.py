"""TorchScript models, behind one daemon."""

import numpy as np
import pytest
import torch
from conftest import fails
from served import WHEN_FULL, failure_of, shared_repository, start_with_grpc, together

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")


class Difference(torch.nn.Module):
    def forward(self, a: torch.Tensor, b: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return a - b, torch.full_like(a, a.shape[0])


class Keyed(torch.nn.Module):
    def forward(self, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        return inputs["left"].sub_(inputs["right"])


class Words(torch.nn.Module):
    def forward(self, words: list[str], scale: torch.Tensor) -> tuple[list[str], torch.Tensor, torch.Tensor]:
        if "no" in words:
            raise ValueError("a word is refused")
        return [word + "!" for word in words], scale.to(torch.bfloat16).sum(), scale.double()


class Running(torch.nn.Module):
    def forward(self, x: torch.Tensor, total: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        total += x
        if bool((x < 0).any()):
            raise ValueError("a number is negative")
        return 2 * total, total


RUNNING = """max_batch_size: 2 sequence_batching { max_sequence_idle_microseconds: 100000000
    state { input_name: "TOTAL__1" output_name: "NEXT__1" data_type: TYPE_FP32 dims: 1
        initial_state { name: "zero" data_type: TYPE_FP32 dims: 1 zero_data: true } } } """


def entries(noun, *names, data_type="FP32", dims=1):
    return "".join(f'{noun} {{ name: "{name}" data_type: TYPE_{data_type} dims: {dims} }} ' for name in names)


def add(repository, name, module, config):
    path = repository.root / name / "1/model.pt"
    path.parent.mkdir(parents=True)
    torch.jit._script.script(module).save(path)  # torch 2.16 has no public name for it
    (path.parents[1] / "config.pbtxt").write_text(config)
    return path


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(1)
    return torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.ReLU(), torch.nn.Linear(8, 2))


@pytest.fixture(scope="module")
def served(build, network):
    with shared_repository(build) as repository:
        outputs = entries("output", "difference", "rows")
        add(repository, "named", Difference(), entries("input", "b", "a") + outputs + "max_batch_size: 3 " + WHEN_FULL)
        indexed = entries("input", "IN__1", "IN__0") + entries("output", "OUT__1", "OUT__0", "OUT__2")
        add(repository, "indexed", Difference(), indexed)
        add(repository, "ordered", Difference(), entries("input", "b", "other") + outputs)
        add(repository, "keyed", Keyed(), entries("input", "right", "left", dims=-1) + entries("output", "y", dims=-1))
        words = entries("input", "words", data_type="STRING", dims=-1) + entries("input", "scale", data_type="BF16")
        words += entries("output", "loud", data_type="STRING", dims=-1) + entries("output", "sum", data_type="BF16")
        add(repository, "words", Words(), words + entries("output", "wide"))
        settings = {"INFERENCE_MODE": "false", "ENABLE_JIT_EXECUTOR": "0", "ENABLE_JIT_PROFILING": "0"}
        settings |= {"ENABLE_TENSOR_FUSER": "off", "DISABLE_OPTIMIZED_EXECUTION": "1", "INTRA_OP_THREAD_COUNT": "1"}
        config = "".join(f'parameters {{ key: "{k}" value {{ string_value: "{v}" }} }} ' for k, v in settings.items())
        config += 'platform: "pytorch_libtorch" max_batch_size: 8 '
        add(repository, "network", network, config + entries("input", "x", dims=4) + entries("output", "y", dims=2))

        add(repository, "running", Running(), RUNNING + entries("input", "X__0") + entries("output", "TWICE__0"))

        add(repository, "short", Difference(), entries("input", "a") + outputs)
        torch.save(network.state_dict(), add(repository, "weights", network, entries("input", "x") + outputs))
        start_with_grpc(repository)
        yield repository


def connect(served, name):
    assert not served.not_ready(name), served.log()
    return served.world.connect(name)


def test_inputs_go_by_argument_name_and_are_batched(served):
    calls = [{"inputs": {"a": [[5.0]], "b": [[1.0]]}}, {"inputs": {"a": [[7.0], [9.0]], "b": [[1.0], [2.0]]}}]
    first, second = together(connect(served, "named"), *calls)
    assert (first["difference"].tolist(), first["rows"].tolist()) == ([[4]], [[3]])
    assert (second["difference"].tolist(), second["rows"].tolist()) == ([[6], [7]], [[3], [3]])


def test_tensors_go_by_index(served):
    model, inputs = connect(served, "indexed"), {"IN__0": [5.0], "IN__1": [2.0]}
    response = model.call(inputs, outputs=["OUT__0", "OUT__1"])
    assert (response["OUT__0"].tolist(), response["OUT__1"].tolist()) == ([3], [1])
    with fails("INTERNAL", "output 'OUT__2' is result 2 of forward, which returned only 2"):
        model.call(inputs)


def test_other_names_go_by_their_order(served):
    assert connect(served, "ordered").call({"b": [5.0], "other": [2.0]})["difference"].tolist() == [3]


def test_a_dictionary_gets_every_input_and_a_write_does_not_reach_the_caller(served):
    model = connect(served, "keyed")
    left = model.empty((1 << 18,), np.float32)
    left[:] = 5
    assert (model.call({"left": left, "right": [2.0]})["y"] == 3).all()
    assert (left == 5).all()


def test_strings_bfloat16_and_faults_of_a_run(served):
    model, inputs = connect(served, "words"), {"words": ["é", ""], "scale": torch.tensor([1.5], dtype=torch.bfloat16)}
    response = model.call(inputs, outputs=["loud", "sum"])
    assert response["loud"].tolist() == ["é!".encode(), b"!"]
    assert torch.from_dlpack(response["sum"]).tolist() == [1.5]
    with fails("INTERNAL", "output 'wide' is FP32 in the config, but forward returned FP64"):
        model.call(inputs)
    with fails("INTERNAL", "model 'words'", "a word is refused"):
        model.call(inputs | {"words": ["no"]})


def test_a_network_saved_while_training_gives_its_results_for_inference(served, network):
    x = torch.randn(5, 4)
    y = connect(served, "network").call({"x": x})["y"]
    np.testing.assert_allclose(y, network.eval()(x).detach(), atol=1e-6)


def test_a_sequence_keeps_its_state_through_a_run_that_fails(served):
    model = connect(served, "running")
    assert model.call({"X__0": [[2.0]]}, params={"sequence_id": 1, "sequence_start": True})["TWICE__0"] == 4
    with fails("INTERNAL", "a number is negative"):
        model.call({"X__0": [[-1.0]]}, params={"sequence_id": 1})
    assert model.call({"X__0": [[3.0]]}, params={"sequence_id": 1})["TWICE__0"] == 10


def test_what_fails_a_load_is_named(served):
    assert "forward takes the arguments ['a', 'b'], but the config has the inputs ['a']" in failure_of(served, "short")
    assert "torch.jit.save writes and torch.save does not" in failure_of(served, "weights")
