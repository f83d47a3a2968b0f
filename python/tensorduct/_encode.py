"""Arrays into the tensors of a record."""

import struct
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ._arrays import as_array, encode_strings
from ._buffers import Buffer, View
from ._datatypes import BYTES, Array, DType, code_of_dtype
from ._errors import Code, Error, invalid
from ._link import MAX_RECORD_BYTES, Lease, Link
from ._ownership import Promise, Reference, leaves_shared, may_change
from ._private import locate
from ._spec import SpecList

INLINE_BYTES = 512
_INLINE_TOTAL_BYTES = 16 << 10
MAX_LAYOUTS = 4096

INLINE, LENT, RETURNED = 0, 1, 2
SHARED = 1
_LENT, _RETURNED = ((bytes([place, 0]), bytes([place, SHARED])) for place in (LENT, RETURNED))  # with flags
NATIVE_ORDER = 1 if sys.byteorder == "little" else 2
TENSOR_HEADER = struct.Struct("<HBBBBBxQ")
REFERENCE = struct.Struct("<QQI4x")

Part: TypeAlias = bytes | Reference  # a whole inline tensor, or one that needs a link to be encoded
# Takes a size, and the bytes that the message already holds.
Allocator: TypeAlias = Callable[[int, int], tuple[Buffer, int]]


class Encoder:
    """Checks arrays against a model's inputs or outputs, and gets their payloads ready. It needs no lock."""

    def __init__(self, specs: SpecList) -> None:
        self._specs = specs
        self._headers: dict[tuple[str, DType, tuple[int, ...]], bytes] = {}  # of tensors that have passed

    def add(
        self, parts: list[Part], name: str, value: Any, alloc: Allocator, promise: Promise = Promise.UNCHANGED
    ) -> None:
        """A reply promises nothing, but is judged by `protect`, once its sender has dropped its arrays."""
        try:
            array = value if type(value) is np.ndarray else as_array(value, self._specs.find(name))
            header = self._headers.get((name, array.dtype, array.shape))
            if header is None:
                header, array = self._describe(name, array)
            size = array.nbytes
            if size <= INLINE_BYTES and (len(parts) < 32 or size == 0 or _inline_bytes(parts) < _INLINE_TOTAL_BYTES):
                parts.append(header + array.tobytes() + bytes(-size % 8) if size & 7 else header + array.tobytes())
            else:
                parts.append(_refer(header, array, promise) or _copy(header, array, alloc, parts))
        except Error as error:
            raise Error(error.code, f"tensor {name!r}: {error}") from None

    def _describe(self, name: str, array: Array) -> tuple[bytes, Array]:
        """Returns the tensor's header, and the array that holds its payload."""
        dtype, shape = array.dtype, array.shape
        code = code_of_dtype(dtype)
        self._specs.check(name, code, shape)
        order = NATIVE_ORDER if dtype.isnative else 3 - NATIVE_ORDER
        if code == BYTES:
            array = np.frombuffer(encode_strings(array), np.uint8)
        header = TENSOR_HEADER.pack(self._specs.indices[name], code, order, len(shape), INLINE, 0, array.nbytes)
        header += struct.pack(f"<{len(shape)}q", *shape)
        if code != BYTES:
            if len(self._headers) == MAX_LAYOUTS:
                self._headers.clear()
            self._headers[name, dtype, shape] = header
        return header, array


def payload_of(part: Part) -> int:
    return part.size if isinstance(part, Reference) else int.from_bytes(part[8:16], "little")


def _inline_bytes(parts: list[Part]) -> int:
    return sum(len(part) for part in parts if isinstance(part, bytes))


def _refer(header: bytes, array: Array, promise: Promise) -> Reference | None:
    found = locate(array)
    if found is None:
        return None
    view, offset = found
    if view.donated:
        raise invalid("it was donated to an earlier call")
    # The receiver converts another byte order in place, which only a copy can bear.
    if not array.dtype.isnative or may_change(view.buffer, promise):
        return None
    part = Reference(header, view.buffer, offset, array.nbytes, view.shared, False)
    if view.buffer.retained:
        part.mapped = array
    return part


def _copy(header: bytes, array: Array, alloc: Allocator, parts: list[Part]) -> Reference:
    holding = sum(part.size for part in parts if isinstance(part, Reference) and part.copied)
    buffer, offset = alloc(array.nbytes, holding)
    np.copyto(View(buffer, offset, False).array(array.shape, array.dtype), array)
    return Reference(header, buffer, offset, array.nbytes, False, True)


def protect(parts: list[Part], alloc: Allocator, regions: Sequence[Buffer]) -> None:
    """Copies the tensors of a reply that can still be written, once the sender has dropped its own arrays.

    `regions` are the call's own inputs in regions.
    """
    for index, part in enumerate(parts):
        if type(part) is Reference and not part.copied:
            source, part.mapped = part.mapped, None
            if may_change(part.buffer, Promise.NONE, regions):
                if source is None:
                    source = View(part.buffer, part.offset, True).array((part.size,), np.dtype(np.uint8))
                parts[index] = _copy(part.header, source, alloc, parts)


def join(parts: list[Any], extensions: bytes, link: Link) -> tuple[bytes, int]:
    """Lends the tensors, and returns the record's body and the bytes that were copied. It needs the lock."""
    if len(parts) == 1 and type(only := parts[0]) is Reference and not extensions:
        return _lend(only, link), only.copied and only.size
    size, copied = 16 + len(extensions), 0
    for part in parts:
        if type(part) is bytes:
            size += len(part)
        else:
            size += len(part.header) + REFERENCE.size
            copied += part.copied and part.size
    if size > MAX_RECORD_BYTES:
        raise Error(
            Code.RESOURCE_EXHAUSTED,
            f"the tensor headers and parameters take {size} bytes, the limit is {MAX_RECORD_BYTES}",
        )
    body = bytearray()
    for part in parts:
        body += part if type(part) is bytes else _lend(part, link)
    return bytes(body + extensions), copied


def _lend(part: Reference, link: Link) -> bytes:
    header, buffer, offset = part.header, part.buffer, part.offset
    shared = leaves_shared(part)
    if buffer.owner is link:
        part.hand_over(returned=True)
        return header[:5] + _RETURNED[shared] + header[7:] + REFERENCE.pack(buffer.token, offset, 0)
    segment = link.announce(buffer.segment)
    lease = link.lend(Lease(buffer, offset, part.size, shared, time.time_ns()))
    part.hand_over(returned=False)
    return header[:5] + _LENT[shared] + header[7:] + REFERENCE.pack(lease, offset, segment)
