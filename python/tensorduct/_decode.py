"""The tensors of a record into arrays."""

import math
import struct
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._arrays import decode_strings
from ._buffers import Buffer, View
from ._datatypes import BF16, BOOL, BYTES, MAX_RANK, NAMES, Array, DType, dtype_of
from ._encode import INLINE, LENT, MAX_LAYOUTS, NATIVE_ORDER, REFERENCE, RETURNED, SHARED, TENSOR_HEADER
from ._errors import Error, invalid, violation
from ._link import Link
from ._ownership import returns_shared, returns_unsteady
from ._private import PrivateView
from ._regions import Region
from ._shm import HEADER_BYTES
from ._spec import SpecList, show_shape

_RAW = np.dtype(np.uint8)
_ALIGNMENTS = {code: 2 if code == BF16 else dtype_of(code).itemsize for code in NAMES if code != BYTES}
_PRIVATE_COPY_BYTES = 256 << 10  # below this, a copy is quicker than a mapping and its faults


@dataclass(slots=True)
class _Layout:
    """What a tensor header says, once checked."""

    header: bytes
    length: int  # of the whole tensor in a record
    alignment: int
    name: str
    shape: tuple[int, ...]
    dtype: DType
    size: int
    place: int
    plain: bool  # the payload needs no check and no conversion
    code: int
    swapped: bool
    shared: bool
    fault: str  # why the tensor fails its call, if it does


class Deferred:
    """A model's BYTES input, left in shared memory until its call starts. There the budget counts it."""

    def __init__(self, layout: _Layout, raw: Array) -> None:
        self.shape = layout.shape
        self._layout = layout
        self._raw = raw

    def __len__(self) -> int:
        return self.shape[0]

    def decode(self) -> Array:
        try:
            return _convert(self._layout, self._raw)
        except _Fault as error:
            raise invalid(f"tensor {self._layout.name!r}: {error}") from None


class Decoder:
    """Decodes a link's inputs or its outputs. It needs the lock.

    For a `model`, tensors must be as declared, and every array may be written to, except for
    those in regions if it is `read_only`.
    """

    def __init__(self, link: Link, specs: SpecList, *, model: bool, read_only: bool = False) -> None:
        self._read_only = read_only
        self._link = link
        self._specs = specs
        self._model = model
        self._layouts: dict[bytes, _Layout] = {}
        self._lone: _Layout | None = None  # of the last record with one plain tensor
        self.payload = 0  # bytes of the last record's tensors
        self.mappings: list[weakref.ref[PrivateView]] = []  # made since the owner last took them
        self.regions: list[Buffer] = []  # likewise
        self.deferred = False  # likewise, whether any input is a `Deferred`

    def decode(self, count: int, body: bytes) -> tuple[dict[str, Any], bytes, str]:
        """Returns the arrays, the extensions, and why the call must fail if it must.

        It raises an `Error` if the link must end.
        """
        # One tensor, like the last: the case in which this method's own time matters most.
        layout = self._lone
        if count == 1 and layout and len(body) >= layout.length and body.startswith(layout.header):
            self.payload = layout.size
            array: Array | Deferred
            if layout.place == INLINE:
                array = np.ndarray(layout.shape, layout.dtype, bytearray(body), len(layout.header))
            else:
                array = self._view(layout, body, len(layout.header))
            return {layout.name: array}, body[layout.length :], ""
        if count > len(self._specs.names):
            raise violation(f"a record has {count} tensors, the model declares {len(self._specs.names)}")
        arrays: dict[str, Any] = {}
        at, fault, copy, self.payload = 0, "", None, 0
        for _ in range(count):
            end = at + 16 + 8 * body[at + 4] if at + 16 <= len(body) else len(body) + 1
            if end > len(body):
                raise violation("a record ends within a tensor header")
            header = body[at:end]
            layout = self._layouts.get(header) or self._check(header)
            name, size = layout.name, layout.size
            self.payload += size
            if name in arrays:
                fault = fault or f"tensor {name!r} came twice"
            at += layout.length
            if at > len(body):
                raise violation(f"tensor {name!r} has {size} bytes, with {len(body) - end} left in the record")
            if count == 1 and layout.plain:
                self._lone = layout
            try:
                if layout.place != INLINE:
                    arrays[name] = self._view(layout, body, end)
                    continue
                copy = copy or bytearray(body)
                if layout.plain:
                    arrays[name] = np.ndarray(layout.shape, layout.dtype, copy, end)
                else:
                    arrays[name] = _convert(layout, np.ndarray(size, _RAW, copy, end))
            except _Fault as error:
                fault = fault or f"tensor {name!r}: {error}"
        return arrays, body[at:], fault

    def _check(self, header: bytes) -> _Layout:
        index, code, order, rank, place, flags, size = TENSOR_HEADER.unpack_from(header)
        if index >= len(self._specs.names):
            raise violation(f"tensor number {index}, of the {len(self._specs.names)} that the model declares")
        name, shape = self._specs.names[index], struct.unpack_from(f"<{rank}q", header, 16)
        if place > RETURNED:
            raise violation(f"tensor {name!r} has place {place}")
        dtype, fault = _RAW, ""
        try:
            dtype = _check_size(code, order, shape, size)
            if self._model:
                self._specs.check(name, code, shape)
        except Error as error:
            fault = error.message
        swapped = code != BYTES and dtype.itemsize > 1 and order != NATIVE_ORDER
        plain = not (fault or swapped or code in (BOOL, BYTES, BF16))
        if len(self._layouts) == MAX_LAYOUTS:
            self._layouts.clear()
        length = len(header) + (size + 7 & -8 if place == INLINE else REFERENCE.size)
        alignment, shared = _ALIGNMENTS.get(code, 1), bool(flags & SHARED)
        layout = self._layouts[header] = _Layout(
            header, length, alignment, name, shape, dtype, size, place, plain, code, swapped, shared, fault
        )
        return layout

    def _view(self, layout: _Layout, body: bytes, at: int) -> "Array | Deferred":
        """Follows a reference."""
        ident, offset, number = REFERENCE.unpack_from(body, at)
        if layout.place == LENT:
            segment = self._link.segment(number)
            region = type(segment) is Region
            start, end = 0 if region else HEADER_BYTES, segment.size
        else:
            lease = self._link.lease(ident)
            start, end = lease.offset, lease.offset + lease.size
        if not start <= offset <= end - layout.size or offset % layout.alignment:
            raise violation(
                f"tensor {layout.name!r} has {layout.size} bytes at {offset}: unaligned, or outside {start} to {end}"
            )
        if layout.place == LENT:
            buffer, shared = self._link.borrow(segment, ident, layout.size), layout.shared or region
        else:
            buffer = lease.buffer
            shared = layout.shared or returns_shared(lease)
            if not self._model and returns_unsteady(lease):
                return _convert(layout, View(buffer, offset, True).array((layout.size,), _RAW).copy())
        if layout.plain and not (shared and self._model):
            return View(buffer, offset, shared).array(layout.shape, layout.dtype)
        return self._protect_or_convert(layout, buffer, offset, shared)

    def _protect_or_convert(self, layout: _Layout, buffer: Buffer, offset: int, shared: bool) -> "Array | Deferred":
        base: View | PrivateView = View(buffer, offset, shared)
        copied = shared and layout.code != BYTES and not layout.fault and (layout.swapped or self._model)
        read_only = False
        if shared and self._model:
            buffer.retained = True
            if type(buffer.segment) is Region:
                read_only = self._read_only
                self.regions.append(buffer)
        if copied and not layout.swapped and layout.size > (0 if read_only else _PRIVATE_COPY_BYTES):
            base, copied = PrivateView(buffer, offset, layout.size, read_only), False
            self.mappings.append(weakref.ref(base))
            if layout.plain:
                return base.array(layout.shape, layout.dtype)
        raw = base.array((layout.size,), _RAW)
        if self._model and layout.code == BYTES and not layout.fault:
            self.deferred = True
            return Deferred(layout, raw)
        return _convert(layout, raw.copy() if copied else raw)


class _Fault(Exception):
    """A well-formed record holds a wrong tensor."""


def _check_size(code: int, order: int, shape: tuple[int, ...], size: int) -> DType:
    if code not in NAMES:
        raise invalid(f"{code} is not a datatype")
    dtype = dtype_of(code)
    if len(shape) > MAX_RANK or min(shape, default=0) < 0:
        raise invalid(f"shape {show_shape(shape)} has a negative dimension, or more than {MAX_RANK}")
    if math.prod(dim or 1 for dim in shape) * dtype.itemsize >= 1 << 63:
        raise invalid(f"shape {show_shape(shape)} overflows a 64-bit byte length")
    try:
        np.empty((0,) * len(shape))
    except ValueError as error:  # NumPy 1 has fewer dimensions than the format
        raise invalid(str(error)) from None
    if code != BYTES:
        if dtype.itemsize > 1 and order not in (1, 2):
            raise invalid(f"the byte order of its {NAMES[code]} elements is not stated")
        if size != (want := math.prod(shape) * dtype.itemsize):
            raise invalid(f"byte length is {size}, but {NAMES[code]} {show_shape(shape)} takes {want}")
    return dtype


def _convert(layout: _Layout, raw: Array) -> Array:
    """Checks a payload's contents, and puts them in this host's byte order, in place."""
    if layout.fault:
        raise _Fault(layout.fault)
    if layout.code == BYTES:
        try:
            return decode_strings(raw.tobytes(), layout.shape)
        except Error as error:
            raise _Fault(error.message) from None
    if layout.code == BOOL and raw.max(initial=0) > 1:
        raise _Fault(f"BOOL element {np.argmax(raw > 1)} is not 0 or 1")
    if layout.swapped:
        raw.view(f"u{layout.dtype.itemsize}").byteswap(inplace=True)
    return raw.view(layout.dtype).reshape(layout.shape)
