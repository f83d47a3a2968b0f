"""Requests built by hand, so that they can be wrong, and can go through any of the four doors."""

import contextlib
import http.client
import json
import math
import struct

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, triton_to_np_dtype

DOORS = ["grpc-typed", "grpc-raw", "http-json", "http-binary"]
RAW_DOORS = ["grpc-raw", "http-binary"]
FIELDS = {
    "BOOL": "bool",
    **dict.fromkeys(["INT8", "INT16", "INT32"], "int"),
    **dict.fromkeys(["UINT8", "UINT16", "UINT32"], "uint"),
    **{name: name.lower() for name in ["INT64", "UINT64", "FP32", "FP64", "BYTES"]},
}
DATATYPES = [*FIELDS, "FP16", "BF16"]
CODES = {400: "INVALID_ARGUMENT", 404: "NOT_FOUND", 500: "INTERNAL", 501: "UNIMPLEMENTED", 503: "UNAVAILABLE"}
LENGTH = "Inference-Header-Content-Length"
LARGE = 1 << 20
# The Go stub "types" fails a call that has any other parameters.
TYPES_PARAMETERS = {"bool": True, "int": -441, "uint": 2**64 - 2, "float": 0.9776509135766875, "text": "é"}


class Refused(Exception):
    """An HTTP status, and its error."""


FAILURES = (Refused, grpc.RpcError, InferenceServerException)


@contextlib.contextmanager
def refused(code, *fragments):
    """Expects any client to fail with a gRPC code or its HTTP status. None stands for any."""
    with pytest.raises(FAILURES) as caught:
        yield
    error = caught.value
    if isinstance(error, grpc.RpcError):
        status, message = error.code().name, error.details()
    else:
        status, message = error.args if isinstance(error, Refused) else (error.status(), error.message())
    status = str(status).removeprefix("StatusCode.")
    assert code in (None, CODES.get(int(status)) if status.isdigit() else status), (status, message)
    for fragment in fragments:
        assert fragment in message.replace("'", '"')  # Python and Go quote names differently


def sample(datatype, shape):
    random, dtype = np.random.default_rng(5), np.dtype(triton_to_np_dtype(datatype))
    if datatype == "BYTES":
        return random.choice(np.array([b"test", b"", "é\0 longer than its shape".encode()], object), (1, *shape))[
            0, ...
        ]
    if dtype.kind in "iu":
        array = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
        array.flat[:2] = [np.iinfo(dtype).max, np.iinfo(dtype).min]
        return array
    return np.asarray(random.random(shape) < 0.5 if datatype == "BOOL" else random.normal(0, 50, shape)).astype(dtype)


def stepped(x):
    """Returns what the models "arithmetic" and "types" make of x."""
    kind, flat = x.dtype.kind, x.ravel()
    result = ~flat if kind == "b" else flat + b"!" if kind == "O" else 3 * flat + 1 if kind in "iu" else flat + 1
    return result.astype(x.dtype).reshape(x.shape)


def to_raw(array, order="little"):
    if array.dtype == object:
        return b"".join(struct.pack("<I", len(element)) + element for element in array.flat)
    return array.view(f"u{array.itemsize}").astype(np.dtype(f"u{array.itemsize}").newbyteorder(order)).tobytes()


def from_raw(raw, datatype, shape, order="little"):
    dtype = np.dtype(triton_to_np_dtype(datatype))
    if datatype != "BYTES":
        bits = np.dtype(f"u{dtype.itemsize}")
        return np.frombuffer(raw, bits.newbyteorder(order)).astype(bits).view(dtype).reshape(shape)
    elements = []
    while raw:
        end = 4 + struct.unpack_from("<I", raw)[0]
        elements, raw = [*elements, raw[4:end]], raw[end:]
    return np.array(elements, object).reshape(shape)


def assert_same(got, want):
    """Compares bit for bit."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    equal = to_raw(got) == to_raw(want)
    assert equal, (got, want)


def tensor(name, array, **changes):
    """An input. `changes` may also give `values` for the typed doors, and the `field` that gRPC puts them in."""
    return {"name": name, "datatype": np_to_triton_dtype(array.dtype), "shape": array.shape, "array": array, **changes}


def head_of(item):
    return {key: value for key, value in item.items() if key not in ("array", "values", "field")}


def values_of(item):
    return item["values"] if "values" in item else item["array"].ravel().tolist()


def with_grpc_parameters(message):
    def typed(value):
        kind = {bool: "bool", int: "int64", float: "double"}.get(type(value), "string")
        return {"uint64_param" if kind == "int64" and value >= 2**63 else f"{kind}_param": value}

    return {**message, "parameters": {key: typed(value) for key, value in message.get("parameters", {}).items()}}


def grpc_request(model, inputs, outputs=(), parameters=(), raw=True, order="little", **fields):
    request = service_pb2.ModelInferRequest(
        model_name=model,
        outputs=[with_grpc_parameters(output) for output in outputs],
        **with_grpc_parameters({"parameters": dict(parameters), **fields}),
    )
    for item in inputs:
        added = request.inputs.add(**with_grpc_parameters(head_of(item)))
        if "array" in item and raw:
            request.raw_input_contents.append(to_raw(item["array"], order))
        elif "array" in item:
            getattr(added.contents, f"{item.get('field') or FIELDS[item['datatype']]}_contents").extend(values_of(item))
    return request


def http_request(inputs, outputs=(), parameters=(), raw=True, order="little"):
    heads, chunks = [head_of(item) for item in inputs], []
    for head, item in zip(heads, inputs, strict=True):
        if "array" in item and raw:
            chunks.append(to_raw(item["array"], order))
            head["parameters"] = {"binary_data_size": len(chunks[-1])}
        elif "array" in item:
            head["data"] = [value.decode() if isinstance(value, bytes) else value for value in values_of(item)]
    request = {"inputs": heads, "parameters": dict(parameters) | ({"binary_data_output": True} if raw else {})}
    text = json.dumps(request | ({"outputs": outputs} if outputs else {})).encode()
    return b"".join([text, *chunks]), {LENGTH: len(text)} if raw else {}


def fetch(address, path, body=None, headers=()):
    """Returns the headers and body of a 200."""
    with contextlib.closing(http.client.HTTPConnection(address)) as connection:
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):  # a refusal need not wait for the body
            connection.request("GET" if body is None else "POST", path, body, dict(headers))
        response = connection.getresponse()
        body = response.read()
    if response.status != 200:
        assert response.headers["Content-Type"] == "application/json", (response.status, body)
        raise Refused(response.status, json.loads(body)["error"])
    return response.headers, body


def infer(server, door, model, inputs, outputs=(), parameters=(), order="little"):
    """Returns arrays by name, and the shape alone of an output that went to a region."""
    outputs = [{"name": output} if isinstance(output, str) else output for output in outputs]
    placed = {output["name"] for output in outputs if "shared_memory_region" in output.get("parameters", ())}
    arguments = inputs, outputs, parameters, door in RAW_DOORS, order
    if door.startswith("grpc"):
        reply = server.rpc.ModelInfer(grpc_request(model, *arguments))
        return {
            o.name: list(o.shape) if o.name in placed and not raw else from_raw(raw, o.datatype, o.shape, order)
            for o, raw in zip(reply.outputs, reply.raw_output_contents, strict=True)
        }
    headers, body = fetch(server.http, f"/v2/models/{model}/infer", *http_request(*arguments))
    at, arrays = int(headers.get(LENGTH, len(body))), {}
    for output in json.loads(body[:at])["outputs"]:
        name, datatype, shape = output["name"], output["datatype"], output["shape"]
        if name in placed:
            arrays[name] = output.get("data", shape)
        elif door in RAW_DOORS:
            size = output["parameters"]["binary_data_size"]
            arrays[name], at = from_raw(body[at : at + size], datatype, shape, order), at + size
        else:
            values = [value.encode() if isinstance(value, str) else value for value in output["data"]]
            assert len(values) == math.prod(shape)
            arrays[name] = np.array(values, triton_to_np_dtype(datatype)).reshape(shape)
    assert at == len(body)
    return arrays
