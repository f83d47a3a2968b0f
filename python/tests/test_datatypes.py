import subprocess

import numpy as np
import pytest
import tensorduct
from conftest import LARGE, fails
from models import Device, step
from tensorduct._values.datatypes import NAMES, dtype_of

# The Go peer's model refuses any others.
PARAMS = {"bool": True, "int": -441, "uint": 2**64 - 2, "float": 0.9776509135766875, "text": "é"}


def sample(code, shape):
    count = int(np.prod(shape))
    if NAMES[code] == "BYTES":
        return np.array([[b"test", b"", b"zeros\0\0"][i % 3] for i in range(count)], object).reshape(shape)
    random = np.random.default_rng(code)
    dtype = dtype_of(code)
    values = random.integers(0, 2**64, count, np.uint64) if dtype.kind in "iu" else random.integers(-3, 4, count) * 0.75
    return values.astype(dtype).reshape(shape)


def assert_same(got, want):
    want = np.asarray(want)
    assert (got.shape, got.dtype.name, got.dtype.isnative) == (want.shape, want.dtype.name, True)
    assert got.tolist() == want.tolist()


def forms(array):
    yield array
    yield array.T
    if array.ndim:
        yield array[::-1]
        yield array[..., ::2]
        yield np.broadcast_to(array[:1], array.shape)
    if array.dtype.kind in "iuf":
        yield array.astype(array.dtype.newbyteorder())


@pytest.mark.parametrize("stub", ["python", "go", "s390x"])
def test_every_datatype_arrives_with_its_logical_values(world, stub):
    if stub == "python":
        world.python("types")
    else:
        world.go("types-stub", "s390x" if stub == "s390x" else "")
    model = world.connect("types")
    for code, name in NAMES.items():
        for shape in [(), (0,), (2, 0), (1, 2), (7, 11, 13)]:
            for array in forms(sample(code, shape)):
                response = model.call({name: array}, params=PARAMS)
                assert response.keys() == {f"{name}.same", f"{name}.next"}
                assert response.params == PARAMS
                assert_same(response[f"{name}.same"], array)
                assert_same(response[f"{name}.next"], step(array))


@pytest.mark.parametrize("goarch", ["", "s390x"])
def test_a_go_backend_gets_every_datatype_from_a_python_stub(world, goarch):
    world.python("types")
    backend = world.go("types-backend", goarch, stdout=subprocess.PIPE)
    assert b"280 calls were right" in backend.communicate()[0]


class Producer:
    """Offers DLPack and nothing else, as another library's tensor does."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class LazilyNegated(Producer):
    """Like a torch tensor with its negative bit set, it exports memory that has the other sign."""

    def __init__(self, array):
        super().__init__(-array)
        self.resolve_neg = lambda: Producer(array)


class LazyZeros(Producer):
    """Like torch's, it exports a null pointer."""

    def __init__(self, array):
        super().__init__(array)
        capsule = array.__dlpack__()
        tensorduct._values.dlpack._header(capsule).data = None
        self.__dlpack__ = lambda: capsule


def test_what_may_stand_for_an_array(world):
    model = world.serve("types")
    matrix = np.arange(LARGE, dtype=np.float32).reshape(-1, 4)
    for name, value, want in [
        ("FP32", Producer(matrix.T), matrix.T),
        ("FP32", LazilyNegated(matrix), matrix),
        ("FP32", np.float32(2), np.float32(2)),
        ("FP32", [[1, 2.5]], np.float32([[1, 2.5]])),
        ("UINT64", [1, 2**64 - 1], np.array([1, 2**64 - 1], np.uint64)),
        ("INT8", -128, np.int8(-128)),
        ("BOOL", [True, False], np.array([True, False])),
        ("BYTES", b"a\0", np.array(b"a\0", object)),
        ("BYTES", ["é", b"", bytearray(b"\0")], np.array(["é".encode(), b"", b"\0"], object)),
        ("BYTES", np.array([["é"], ["ab"]]), np.array([["é".encode()], [b"ab"]], object)),
        ("BYTES", np.array([b"a\0b", b"c"]), np.array([b"a\0b", b"c"], object)),
    ]:
        assert_same(model.call({name: value})[f"{name}.same"], want)
    for name, value, why in [
        ("FP32", Device(), "not in CPU memory"),
        ("FP32", LazyZeros(matrix), "no memory behind it"),
        ("FP32", np.zeros(2), "datatype is FP64, but the model declares FP32"),
        ("FP32", np.zeros(2, complex), "complex128"),
        ("FP32", np.ma.array(np.float32([1]), mask=[True]), "mask"),
        ("FP32", "1.5", "not numbers"),
        ("FP32", None, "not numbers"),
        ("INT8", [-441], "out of range"),
        ("INT8", [0.5], "not a whole number"),
        ("INT8", [float("nan")], "not a whole number"),
        ("BYTES", [5], "element 0 is a int"),
        ("BYTES", np.array([np.int64(5)], object), "not bytes or str"),
        ("BYTES", ["\ud800"], "element 0"),
        ("BOOL", np.uint8([0, 2]).view(bool), "element 1 is 2, not 0 or 1"),
    ]:
        with fails("INVALID_ARGUMENT", repr(name), why):
            model.call({name: value})


def test_a_declaration_is_checked_where_it_is_made():
    assert tensorduct.Spec(np.float32, [-1, 2]) == tensorduct.Spec("FP32", (-1, 2))
    assert tensorduct.Spec(str).datatype == tensorduct.Spec(bytes).datatype == "BYTES"
    with fails("INVALID_ARGUMENT", "'FP33'"):
        tensorduct.Spec("FP33")
    with fails("INVALID_ARGUMENT", "['x']"):
        tensorduct.model(inputs={"x": "FP32"}, outputs={})(lambda y: None)
    with fails("INVALID_ARGUMENT", "missing"):
        tensorduct.model(inputs={"x": tensorduct.Spec("FP32", optional=True)}, outputs={})(lambda x: None)
    assert tensorduct.model(inputs={"x": "FP32"}, outputs={"y": "FP32"})(lambda x: 2 * x)(4) == 8
