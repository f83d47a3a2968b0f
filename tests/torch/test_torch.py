"""Real torch, in an environment with no ml_dtypes. Run it with "make test-torch"."""

import gc
import importlib.util
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorduct as td
import torch
from conftest import LARGE, eventually, fails

DTYPES = {
    "BOOL": torch.bool, "UINT8": torch.uint8, "UINT16": torch.uint16, "UINT32": torch.uint32, "UINT64": torch.uint64,
    "INT8": torch.int8, "INT16": torch.int16, "INT32": torch.int32, "INT64": torch.int64,
    "FP16": torch.float16, "FP32": torch.float32, "FP64": torch.float64, "BF16": torch.bfloat16,
}  # fmt: skip


def sample(dtype, shape):
    return torch.randint(0, 100, shape, generator=torch.Generator().manual_seed(1)).to(dtype)


def assert_viewed_in_place(array, want):
    tensor = torch.from_dlpack(array)
    assert (tensor.dtype, tensor.shape, tensor.tolist()) == (want.dtype, want.shape, want.tolist())
    assert tensor.data_ptr() == array.ctypes.data or not array.size


def test_bf16_needs_no_other_package():
    assert importlib.util.find_spec("ml_dtypes") is None


def test_torchs_dtypes_declare_a_model():
    assert {name: td.Spec(dtype).datatype for name, dtype in DTYPES.items()} == {name: name for name in DTYPES}
    with fails("INVALID_ARGUMENT", "torch.complex64"):
        td.Spec(torch.complex64)


def test_every_output_goes_to_torch_with_no_copy(world):
    world.go("types-stub")
    model = world.connect("types")
    params = {"bool": True, "int": -441, "uint": 2**64 - 2, "float": 0.9776509135766875, "text": "é"}
    for name, dtype in DTYPES.items():
        for shape in (), (0,), (2, 3), (70, 110):
            tensor = sample(dtype, shape)
            for form in tensor, tensor.t():
                assert_viewed_in_place(model.call({name: form}, params=params)[f"{name}.same"], form)
            retained = model.empty(tensor.shape, dtype)
            torch.from_dlpack(retained).copy_(tensor)
            same = model.call({name: retained}, params=params)[f"{name}.same"]
            assert same.flags.writeable == (tensor.numel() < 100), "a large one is the caller's own memory"
            assert_viewed_in_place(same, tensor)
            if shape:
                assert_viewed_in_place(same[::2], tensor[::2])


def test_bf16_crosses_both_ways_with_no_copy(world):
    world.start(sys.executable, Path(__file__).with_name("torch_models.py"))
    model = world.connect("double", wait=200)
    want, x = sample(torch.bfloat16, (LARGE,)), model.empty(LARGE, torch.bfloat16)
    torch.from_dlpack(x).copy_(want)
    response = model.call({"x": x}, donate=True)
    y = torch.from_dlpack(response["y"])
    assert response["total"] == pytest.approx(want.float().sum().item()) and world.copied() == (0, 0)
    del response, x
    gc.collect()
    model.call({"x": torch.zeros(LARGE, dtype=torch.bfloat16)})
    assert torch.equal(y, 2 * want), "the tensor holds its memory"
    del y
    eventually(world.settled)


def test_what_dlpack_cannot_carry(world):
    model = world.serve("types")
    values = torch.tensor([1.0, -2.0])
    negated = torch.complex(values, values).conj().imag
    assert negated.is_neg()
    assert model.call({"FP32": negated})["FP32.same"].tolist() == [-1, 2]
    for tensor, why in [
        (torch.ones(2, requires_grad=True), "detach"),
        (torch.ones(2, device="meta"), "meta"),
        (torch.ones(2, dtype=torch.float64), "datatype is FP64"),
        (torch.ones(2, dtype=torch.complex64), "complex64"),
    ]:
        with fails("INVALID_ARGUMENT", "'FP32'", why):
            model.call({"FP32": tensor})


class Incremented(torch.utils.data.Dataset):
    def __init__(self, model):
        self.model = model

    def __len__(self):
        return 12

    def __getitem__(self, index):
        return torch.from_dlpack(self.model.call({"x": np.full(5000, index, np.uint8)}, ["next"])["next"])


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_dataset_that_holds_a_handle_works_in_a_data_loader(world, method):
    dataset = Incremented(world.serve("lab"))
    assert dataset[0].unique().tolist() == [1]
    loader = torch.utils.data.DataLoader(dataset, batch_size=3, num_workers=2, multiprocessing_context=method)
    assert torch.equal(torch.cat(list(loader)), torch.arange(1, 13, dtype=torch.uint8)[:, None].expand(12, 5000))
    assert dataset[5].unique().tolist() == [6]


TRITON_MODEL = """
def answer(self, request):
    import torch

    x = torch.from_dlpack(pb.get_input_tensor_by_name(request, "x").to_dlpack())
    return pb.InferenceResponse([pb.Tensor.from_dlpack("y", x.mul_(2))])
"""


def test_a_triton_model_computes_on_bf16(repository):
    config = 'input { name: "x" data_type: TYPE_BF16 dims: -1 } output { name: "y" data_type: TYPE_BF16 dims: -1 }'
    repository.add("m", TRITON_MODEL, config)
    x = sample(torch.bfloat16, (LARGE,))
    assert_viewed_in_place(repository.serve("m").call({"x": x})["y"], 2 * x)
