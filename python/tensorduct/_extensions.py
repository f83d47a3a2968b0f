"""What follows a record's tensors: deadline, request id, parameters and error text."""

import struct
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from ._errors import Code, Error, invalid, violation

Param: TypeAlias = bool | int | float | str

DEADLINE, REQUEST_ID, _PARAMETER, ERROR_TEXT, _TIMED = range(1, 6)
_BOOL, _INT, _UINT, _FLOAT, _STRING = 1, 2, 3, 4, 5
_NUMBER_FORMATS = {_BOOL: "<Q", _INT: "<q", _UINT: "<Q", _FLOAT: "<d", _STRING: "<Q"}
_HEADER = struct.Struct("<II")
_TIMING = struct.Struct("<IIQIIQ")
_MAX_BYTES = 64 << 10
_MAX_ERROR_BYTES = 16 << 10


def _extension(kind: int, body: bytes) -> bytes:
    return _HEADER.pack(kind, len(body)) + body + bytes(-len(body) % 8)


def encode(params: Mapping[str, Param] | None, request_id: str = "", deadline_ns: int = 0) -> bytes:
    try:
        parts = [_extension(REQUEST_ID, request_id.encode())] if request_id else []
        parts += [_parameter(key, value) for key, value in (params or {}).items()]
    except UnicodeError as error:
        raise invalid(f"the id or a parameter is not Unicode text: {error}") from None
    data = b"".join(parts)
    if len(data) > _MAX_BYTES:
        raise Error(
            Code.RESOURCE_EXHAUSTED,
            f"the parameters take {len(data)} bytes, the limit is {_MAX_BYTES}; send a BYTES tensor",
        )
    return _extension(DEADLINE, struct.pack("<q", deadline_ns)) + data if 0 < deadline_ns < 1 << 63 else data


def _parameter(key: object, value: object) -> bytes:
    if isinstance(value, np.generic):
        value = value.item()
    number: float = 0
    text = ""
    if not isinstance(key, str):
        raise invalid(f"the name of parameter {key!r} is not a str")
    elif isinstance(value, bool):
        kind, number = _BOOL, value
    elif isinstance(value, int) and -(1 << 63) <= value < 1 << 64:
        kind, number = (_INT if value < 1 << 63 else _UINT), value
    elif isinstance(value, float):
        kind, number = _FLOAT, value
    elif isinstance(value, str):
        kind, text = _STRING, value
    else:
        raise invalid(
            f"parameter {key!r} is a {type(value).__name__}; it must be a bool, a 64-bit int, a float or a str"
        )
    name = key.encode()
    return _extension(
        _PARAMETER, _HEADER.pack(kind, len(name)) + struct.pack(_NUMBER_FORMATS[kind], number) + name + text.encode()
    )


def encode_timing(busy_ns: int, calls: int, rows: int, delay_ns: int = 0) -> bytes:
    return _TIMING.pack(_TIMED, 24, busy_ns, calls, rows, delay_ns)


def encode_error(text: str) -> bytes:
    data = text.encode(errors="backslashreplace")
    if len(data) > _MAX_ERROR_BYTES:
        data = data[:_MAX_ERROR_BYTES].decode(errors="ignore").encode() + b"..."
    return _extension(ERROR_TEXT, data)


_LEAST_BYTES = {DEADLINE: 8, _TIMED: 24, _PARAMETER: 16}


class Extensions:
    """The decoded extensions of one record. Unknown ones are skipped."""

    deadline_ns = 0
    request_id = error_text = ""

    def __init__(self, data: bytes) -> None:
        self.params: dict[str, Param] = {}
        at = 0
        while at < len(data):
            kind, size = _HEADER.unpack_from(data, at)
            at += 8
            if size > len(data) - at:
                raise violation(f"extension {kind} states {size} bytes, with {len(data) - at} left in the record")
            body = data[at : at + size]
            at += size + 7 & -8
            if size < _LEAST_BYTES.get(kind, 0) or (kind == _PARAMETER and size < 16 + _HEADER.unpack_from(body)[1]):
                raise violation(f"extension {kind} is too short at {size} bytes")
            if kind == DEADLINE:
                self.deadline_ns = struct.unpack_from("<q", body)[0] or 1  # 0 stands for none
            elif kind == REQUEST_ID:
                self.request_id = _text(body)
            elif kind == ERROR_TEXT:
                self.error_text = _text(body)
            elif kind == _PARAMETER:
                self._add_param(body)

    def _add_param(self, body: bytes) -> None:
        kind, key_bytes = _HEADER.unpack_from(body)
        if kind in _NUMBER_FORMATS:
            (value,) = struct.unpack_from(_NUMBER_FORMATS[kind], body, 8)
            value = _text(body[16 + key_bytes :]) if kind == _STRING else bool(value) if kind == _BOOL else value
            self.params[_text(body[16 : 16 + key_bytes])] = value


def _text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeError:
        raise violation("an extension has text that is not UTF-8") from None
