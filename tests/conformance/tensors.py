"""Tensors as lists of Python values, and their raw encoding."""

import math
import random
import struct
from dataclasses import dataclass
from typing import Any

_FORMATS = {"BOOL": "?", "INT8": "b", "INT16": "h", "INT32": "i", "INT64": "q", "UINT8": "B", "UINT16": "H"}
_FORMATS |= {"UINT32": "I", "UINT64": "Q", "FP16": "e", "FP32": "f", "FP64": "d"}
DATATYPES = [*_FORMATS, "BF16", "BYTES"]
FLOATS = ["FP16", "BF16", "FP32", "FP64"]


@dataclass
class Tensor:
    """Nothing has to agree, so that it can be an invalid one."""

    name: str
    datatype: str
    shape: list[int]
    values: list[Any]


def encode(datatype: str, values: list[Any]) -> bytes:
    if datatype == "BYTES":
        return b"".join(struct.pack("<I", len(value)) + value for value in values)
    if datatype == "BF16":
        return b"".join(struct.pack("<f", value)[2:] for value in values)
    return struct.pack(f"<{len(values)}{_FORMATS.get(datatype, 'i')}", *values)


def decode(datatype: str, raw: bytes, count: int) -> list[Any]:
    """Reads count elements from the start of raw."""
    if datatype == "BF16":
        return [struct.unpack("<f", b"\0\0" + raw[2 * i : 2 * i + 2])[0] for i in range(count)]
    if datatype != "BYTES":
        return list(struct.unpack_from(f"<{count}{_FORMATS[datatype]}", raw))
    values, end = [], 0
    for _ in range(count):
        start, end = end + 4, end + 4 + struct.unpack_from("<I", raw, end)[0]
        values.append(raw[start:end])
    return values


def rounded(datatype: str, values: list[Any]) -> list[Any]:
    return decode(datatype, encode(datatype, values), len(values))


def sample(rng: random.Random, datatype: str, shape: list[int], name: str = "") -> Tensor:
    """Returns random values, which for integers begin with both extremes."""
    count = math.prod(shape)
    values: list[Any]
    if datatype == "BYTES":
        values = ["".join(rng.choices('ab "\\\n<é字😀', k=rng.randrange(9))).encode() for _ in range(count)]
    elif datatype == "BOOL":
        values = [rng.random() < 0.5 for _ in range(count)]
    elif datatype in FLOATS:  # of few digits, which any JSON parser reads exactly
        values = rounded(datatype, [rng.randrange(-(10**6), 10**6) / 1000 for _ in range(count)])
    else:
        span = 2 ** int(datatype.partition("INT")[2])
        low = 0 if datatype.startswith("U") else -span // 2
        values = [low, low + span - 1, *(low + rng.randrange(span) for _ in range(count))][:count]
    return Tensor(name or datatype, datatype, shape, values)
