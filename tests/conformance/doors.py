"""Every way to send one inference request. Replies have one form, with outputs by name."""

import contextlib
import gzip
import json
import math
import re
import tempfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import grpc

from . import wire
from .servers import Server
from .tensors import FLOATS, Tensor, decode, encode, rounded
from .wire import Answer

Parameters = dict[str, Any]


@dataclass
class Call:
    model: str
    inputs: list[Tensor]
    outputs: list[tuple[str, Parameters]] = field(default_factory=list)
    parameters: Parameters = field(default_factory=dict)
    version: str = ""
    id: str = ""
    shared: dict[str, Parameters] = field(default_factory=dict)  # the inputs that are in a region


def over_http(server: Server, call: Call, form: str, encoding: str = "") -> Answer:
    inputs, tail = [], b""
    for x in call.inputs:
        entry: dict[str, Any] = {"name": x.name, "datatype": x.datatype, "shape": x.shape}
        if x.name in call.shared:
            entry["parameters"] = call.shared[x.name]
        elif form == "binary":
            raw = encode(x.datatype, x.values)
            entry["parameters"], tail = {"binary_data_size": len(raw)}, tail + raw
        else:
            entry["data"] = _nest(x.values, x.shape) if form == "nested" else x.values
        inputs.append(entry)
    binary = {"binary_data": True} if form == "binary" else {}
    request = {
        "id": call.id,
        "outputs": [{"name": name, "parameters": binary | parameters} for name, parameters in call.outputs],
        "parameters": call.parameters | ({"binary_data_output": True} if binary and not call.outputs else {}),
    }
    body = json.dumps({k: v for k, v in request.items() if v} | {"inputs": inputs}, default=bytes.decode).encode()
    headers = {wire.HEADER_LENGTH: str(len(body))} if binary else {}
    body += tail
    if encoding:
        headers |= {"Content-Encoding": encoding, "Accept-Encoding": encoding}
        body = gzip.compress(body) if encoding == "gzip" else zlib.compress(body)
    return post(server, call.model + (call.version and f"/versions/{call.version}"), body, headers)


def _nest(values: list[Any], shape: list[int]) -> list[Any]:
    if len(shape) < 2:
        return values
    size = math.prod(shape[1:])
    return [_nest(values[i * size : (i + 1) * size], shape[1:]) for i in range(shape[0])]


def post(server: Server, model: str, body: Any, headers: dict[str, str] | None = None) -> Answer:
    answer = wire.http(server, f"POST /v2/models/{model}/infer", body, headers)
    reply, tail = answer.pop("body", {}), answer.pop("tail", b"")
    for y in reply.get("outputs", []):
        if (size := y.get("parameters", {}).get("binary_data_size")) is not None:
            y["data"], tail = decode(y["datatype"], tail[:size], math.prod(y["shape"])), tail[size:]
        elif "data" in y and y["datatype"] == "BYTES":
            y["data"] = [value.encode(errors="surrogateescape") for value in y["data"]]
        elif "data" in y and y["datatype"] in FLOATS:
            y["data"] = rounded(y["datatype"], y["data"])
    return answer | _by_name(reply) | ({"tail": tail} if tail else {})


def _by_name(reply: dict[str, Any]) -> dict[str, Any]:
    outputs = reply.pop("outputs", [])
    if len({y["name"] for y in outputs}) < len(outputs):
        reply["repeats_an_output"] = True
    return reply | {"outputs": {y.pop("name"): y for y in outputs}}


def grpc_request(call: Call, typed: bool = False) -> Any:
    fields = {"model_name": call.model, "model_version": call.version, "id": call.id}
    outputs = [{"name": name, "parameters": _choices(parameters)} for name, parameters in call.outputs]
    request = wire.message("ModelInferRequest", outputs=outputs, parameters=_choices(call.parameters), **fields)
    for x in call.inputs:
        parameters = _choices(call.shared.get(x.name, {}))
        entry = request.inputs.add(name=x.name, datatype=x.datatype, shape=x.shape, parameters=parameters)
        if typed:
            kind = re.sub(r"int(8|16|32)", "int", x.datatype.lower())
            getattr(entry.contents, kind + "_contents").extend(x.values)
        elif not parameters:
            request.raw_input_contents.append(encode(x.datatype, x.values))
    return request


def _choices(parameters: Parameters) -> dict[str, Any]:
    kinds = {bool: "bool_param", int: "int64_param", str: "string_param", float: "double_param"}
    return {key: {kinds[type(value)]: value} for key, value in parameters.items()}


def _grpc_reply(reply: Any) -> dict[str, Any]:
    fields = wire.plain(reply)
    fields["raw_output_contents"] = sorted(map(len, reply.raw_output_contents))
    for y, raw in zip(fields.get("outputs", []), reply.raw_output_contents, strict=False):
        y["shape"] = [int(size) for size in y.get("shape", [])]
        if raw or 0 in y["shape"]:
            y["data"] = decode(y["datatype"], raw, math.prod(y["shape"]))
    return _by_name(fields)


def infer(server: Server, request: Any, **options: Any) -> Answer:
    answer, replies = wire.rpc(server, "ModelInfer", request, **options)
    return answer | (_grpc_reply(replies[0]) if replies else {})


def stream(server: Server, calls: list[Call], **options: Any) -> Answer:
    """Returns each request's replies, in order, by its id."""
    answer, replies = wire.rpc(server, "ModelStreamInfer", *map(grpc_request, calls), **options)
    for reply in replies:
        fields = _grpc_reply(reply.infer_response)
        if reply.error_message:
            fields = {"failed": True, "#error": reply.error_message, "parameters": fields.get("parameters", {})}
        answer.setdefault("replies", {}).setdefault(reply.infer_response.id, []).append(fields)
    return answer


def _stream_one(server: Server, call: Call) -> Answer:
    answer = stream(server, [call])
    match answer.get("replies", {}).get(call.id):
        case [reply] if wire.succeeded(answer):
            return {"status": "ERROR_MESSAGE" if reply.pop("failed", False) else "OK", **reply}
    return answer


@contextlib.contextmanager
def shared_object(content: bytes) -> Iterator[Path]:
    with tempfile.NamedTemporaryFile(dir="/dev/shm", prefix="conformance-", buffering=0) as file:
        file.write(content)
        yield Path(file.name)


@contextlib.contextmanager
def region(server: Server, content: bytes) -> Iterator[Path]:
    """Registers a new POSIX shared-memory object as the region "r"."""
    with shared_object(content) as path:
        wire.unary(server, "SystemSharedMemoryRegister", name="r", key="/" + path.name, byte_size=len(content))
        try:
            yield path
        finally:
            wire.unary(server, "SystemSharedMemoryUnregister")


def place(offset: int, size: int, name: str = "r") -> Parameters:
    return {"shared_memory_region": name, "shared_memory_offset": offset, "shared_memory_byte_size": size}


def in_region(server: Server, call: Call, door: str) -> Answer:
    """Puts the inputs, unaligned, and any listed outputs in client shared memory."""
    content, shared, capacity = b"pad", {}, 4096
    for x in call.inputs:
        raw = encode(x.datatype, x.values)
        shared[x.name], content = place(len(content), len(raw)), content + raw
    offsets = {name: len(content) + i * capacity for i, (name, _) in enumerate(call.outputs)}
    outputs = [(name, parameters | place(offsets[name], capacity)) for name, parameters in call.outputs]
    with region(server, content + bytes(capacity * len(outputs))) as path:
        answer = DOORS[door](server, replace(call, shared=shared, outputs=outputs))
        after = path.read_bytes()
    for name, y in answer.get("outputs", {}).items():
        if name in offsets:
            y["region"] = decode(y["datatype"], after[offsets[name] :], math.prod(y["shape"]))
    return answer | {"inputs_intact": after.startswith(content)}


DOORS: dict[str, Callable[[Server, Call], Answer]] = {
    "json": partial(over_http, form="flat"),
    "json-nested": partial(over_http, form="nested"),
    "json-gzip": partial(over_http, form="flat", encoding="gzip"),
    "binary": partial(over_http, form="binary"),
    "binary-deflate": partial(over_http, form="binary", encoding="deflate"),
    "typed": lambda server, call: infer(server, grpc_request(call, typed=True)),
    "raw": lambda server, call: infer(server, grpc_request(call)),
    "raw-gzip": lambda server, call: infer(server, grpc_request(call), compression=grpc.Compression.Gzip),
    "raw-deflate": lambda server, call: infer(server, grpc_request(call), compression=grpc.Compression.Deflate),
    "stream": _stream_one,
    "shm-http": partial(in_region, door="json"),
    "shm-grpc": partial(in_region, door="raw"),
}


def doors_for(datatype: str) -> list[str]:
    """The 16-bit floats have no field in typed contents."""
    return [door for door in DOORS if door != "typed" or datatype not in ("FP16", "BF16")]
