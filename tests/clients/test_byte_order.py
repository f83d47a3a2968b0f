"""A little-endian client and a big-endian daemon: the values that Triton on s390x was reported to get wrong."""

import numpy as np
import pytest
from wire import (
    DATATYPES,
    DOORS,
    FIELDS,
    RAW_DOORS,
    TYPES_PARAMETERS,
    assert_same,
    from_raw,
    refused,
    sample,
    stepped,
    tensor,
    to_raw,
)

MODELS = ["arithmetic", "types"]


@pytest.fixture(params=["s390x", "native"])
def host(request, s390x, server):
    return s390x if request.param == "s390x" else server


def check(host, door, model, array, order="little", **parameters):
    item = tensor("", array)
    name = item["name"] = item["datatype"]
    outputs = [f"{name}.same", f"{name}.next"]
    got = host.infer(door, model, [item], outputs, TYPES_PARAMETERS | parameters, order=order)
    assert_same(got[f"{name}.same"], array)
    assert_same(got[f"{name}.next"], stepped(array))


def test_the_emulated_stub_is_big_endian(s390x):
    assert "this process is big" in s390x.log()


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("door", DOORS)
def test_reported_values(s390x, door, model):
    check(s390x, door, model, np.array([[b"test", b"word"]], object))
    check(s390x, door, model, np.float64([[0.21946542841044636, 0.9776509135766875]]))
    check(s390x, door, model, np.int8([[-128, -57, 114, 127]]))


@pytest.mark.parametrize("door", ["grpc-typed", "http-json"])
def test_integers_out_of_range(host, door):
    for name, value in [("INT8", -441), ("INT8", 242), ("UINT8", 256), ("INT16", -32769), ("UINT16", 65536)]:
        with refused("INVALID_ARGUMENT", f'"{name}"', str(value)):
            host.infer(door, "arithmetic", [tensor(name, sample(name, (1, 2)), values=[1, value])])


def test_the_wrong_contents_field(host):
    with refused("INVALID_ARGUMENT", '"FP64"', "fp64_contents"):
        host.infer("grpc-typed", "arithmetic", [tensor("FP64", np.float64([[0.25, 0.5]]), field="fp32")])


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("door", DOORS)
def test_every_datatype(host, door, model):
    for datatype in FIELDS if door == "grpc-typed" else DATATYPES:
        for shape in [(1, 2), (2, 0), (31, 37), *([(), (0,)] if model == "types" else [])]:
            check(host, door, model, sample(datatype, shape))


def test_every_datatype_from_tritonclient(s390x, connect):
    for flavour, options in [("grpc", {}), ("http", {"binary_data": True}), ("http", {"binary_data": False})]:
        client = connect(flavour, s390x)
        for name in DATATYPES if options.get("binary_data", True) else set(DATATYPES) - {"BF16", "BYTES"}:
            array, output = sample(name, (3, 5)), client.module.InferRequestedOutput(f"{name}.next", **options)
            result = client.infer("arithmetic", [client.input(name, array, **options)], outputs=[output])
            assert_same(result.as_numpy(f"{name}.next"), stepped(array))


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("door", RAW_DOORS)
def test_a_request_declares_big_endian(host, door, model):
    for datatype in DATATYPES:
        for shape in [(1, 2), (31, 37)]:
            check(host, door, model, sample(datatype, shape), "big", tensorduct_byte_order="big")
    with refused("INVALID_ARGUMENT", "byte order", "middle"):
        check(host, door, model, np.int32([[1]]), tensorduct_byte_order="middle")


def test_a_flag_declares_big_endian(serve):
    host = serve(["types"], "--raw-byte-order", "big")
    for door in DOORS:
        check(host, door, "types", sample("INT32", (2, 3)), "big")
        check(host, door, "types", sample("INT32", (2, 3)), tensorduct_byte_order="little")


@pytest.mark.parametrize("order", ["little", "big"])
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("door", RAW_DOORS)
def test_regions(host, make_region, door, model, order):
    region = make_region(host)
    parameters = TYPES_PARAMETERS | ({"tensorduct_byte_order": order} if order == "big" else {})
    for name in DATATYPES:
        for shape in [(1, 2), (31, 37)]:
            array = sample(name, shape)
            raw, size = to_raw(array, order), len(to_raw(stepped(array)))
            item, output = region.input(name, array, raw=raw), region.output(f"{name}.next", 65536, at=65536)
            got = host.infer(door, model, [item], [output, f"{name}.same"], parameters, order=order)
            assert got[f"{name}.next"] == list(shape)
            assert_same(got[f"{name}.same"], array)
            assert_same(from_raw(region.read(size, at=65536), name, shape, order), stepped(array))
            assert region.read(len(raw)) == raw
