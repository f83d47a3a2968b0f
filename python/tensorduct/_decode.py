"""The tensors of a record into arrays."""

import math
import struct
import weakref
from typing import NamedTuple

import numpy as np

from ._arrays import decode_strings
from ._buffers import Buffer, View
from ._datatypes import BF16, BOOL, BYTES, MAX_RANK, NAMES, Array, DType, dtype_of
from ._encode import INLINE, LENT, MAX_LAYOUTS, NATIVE_ORDER, REFERENCE, RETURNED, SHARED, TENSOR_HEADER
from ._errors import Error, invalid, violation
from ._link import Link
from ._private import PrivateView
from ._regions import Region
from ._shm import HEADER_BYTES
from ._spec import SpecList, show_shape

_RAW = np.dtype(np.uint8)
_PRIVATE_COPY_BYTES = 256 << 10  # below this, a copy is quicker than a mapping and its faults


class _Layout(NamedTuple):
    """What a tensor header says, once checked."""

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
        self._lone: tuple[int, bytes, str, tuple[int, ...], DType, int] = -1, b"", "", (), _RAW, 0
        self.payload = 0  # bytes of the last record's tensors
        self.mappings: list[weakref.ref[PrivateView]] = []  # made since the owner last took them
        self.regions: list[Buffer] = []  # likewise

    def decode(self, count: int, body: bytes) -> tuple[dict[str, Array], bytes, str]:
        """Returns the arrays, the extensions, and why the call must fail if it must.

        It raises an `Error` if the link must end.
        """
        # One small tensor, like the last: the case in which this method's own time matters most.
        length, header, name, shape, dtype, self.payload = self._lone
        if count == 1 and len(body) == length and body.startswith(header):
            return {name: np.ndarray(shape, dtype, bytearray(body), len(header))}, b"", ""
        arrays: dict[str, Array] = {}
        at, fault, copy, self.payload = 0, "", None, 0
        for _ in range(count):
            end = at + 16 + 8 * body[at + 4] if at + 16 <= len(body) else len(body) + 1
            if end > len(body):
                raise violation("a record ends within a tensor header")
            header = body[at:end]
            layout = self._layouts.get(header) or self._check(header)
            name, shape, dtype, size, place, plain, _, _, _, _ = layout
            self.payload += size
            at = end + (size + 7 & -8 if place == INLINE else REFERENCE.size)
            if at > len(body):
                raise violation(f"tensor {name!r} has {size} bytes, with {len(body) - end} left in the record")
            if place == INLINE:
                copy = copy or bytearray(body)
                if plain:
                    arrays[name] = np.ndarray(shape, dtype, copy, end)
                    if count == 1:
                        self._lone = at, header, name, shape, dtype, size
                    continue
            try:
                if place == INLINE:
                    arrays[name] = _convert(layout, np.ndarray(size, _RAW, copy, end))
                else:
                    arrays[name] = self._view(layout, *self._resolve(layout, body, end))
            except _Fault as error:
                fault = fault or f"tensor {name!r}: {error}"
        if len(arrays) != count:
            fault = fault or "a tensor came twice"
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
        layout = self._layouts[header] = _Layout(
            name, shape, dtype, size, place, plain, code, swapped, bool(flags & SHARED), fault
        )
        return layout

    def _resolve(self, layout: _Layout, body: bytes, at: int) -> tuple[Buffer, int, bool]:
        ident, offset, number = REFERENCE.unpack_from(body, at)
        if layout.place == LENT:
            segment = self._link.segment(number)
            start, end = 0 if type(segment) is Region else HEADER_BYTES, segment.size
        else:
            lease = self._link.lease(ident)
            start, end = lease.offset, lease.offset + lease.size
        if not start <= offset <= end - layout.size or (layout.code != BYTES and offset % layout.dtype.itemsize):
            raise violation(
                f"tensor {layout.name!r} has {layout.size} bytes at {offset}: unaligned, or outside {start} to {end}"
            )
        if layout.place == LENT:
            return self._link.borrow(segment, ident, layout.size), offset, layout.shared or type(segment) is Region
        buffer = lease.buffer
        return buffer, offset, layout.shared or lease.shared or bool(buffer.views) or buffer.out_of_reach()

    def _view(self, layout: _Layout, buffer: Buffer, offset: int, shared: bool) -> Array:
        base: View | PrivateView = View(buffer, offset, shared)
        if layout.plain and not (shared and self._model):
            return base.array(layout.shape, layout.dtype)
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
