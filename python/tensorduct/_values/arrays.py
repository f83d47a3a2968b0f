"""Users' values as NumPy arrays, and the encoding of BYTES."""

import functools
import math
import struct
import sys
from typing import Any

import numpy as np

from .._base.errors import Error, invalid
from . import bfloat16
from .datatypes import BF16, BYTES, NAMES, Array, DType, code_of_dtype, dtype_of, parse_datatype
from .dlpack import from_dlpack
from .spec import show_shape

_PREFIX = struct.Struct("<I")


def kind_for(datatype: Any) -> tuple[type[Array], DType]:
    """Returns the class and the dtype of an array from `empty`."""
    if isinstance(datatype, type | str):
        return _kind_for_name(datatype)
    code = parse_datatype(datatype)
    dtype = datatype if isinstance(datatype, np.dtype) else dtype_of(code)
    return bfloat16.Bfloat16Array if code == BF16 else np.ndarray, dtype


@functools.lru_cache
def _kind_for_name(name: type | str) -> tuple[type[Array], DType]:
    return kind_for(dtype_of(parse_datatype(name)))


def convert(name: str, value: Any, declared: int) -> tuple[Array, int, bytes | None]:
    """Returns a value that is being sent as an array, with its datatype, and for BYTES its payload."""
    try:
        array = _as_array(value, declared)
        code = code_of_dtype(array.dtype)
        return array, code, encode_strings(array) if code == BYTES else None
    except Error as error:
        raise invalid(f"tensor {name!r}: {error}") from None


def _as_array(value: Any, code: int) -> Array:
    """Returns a view of an array or a DLPack producer, or else converts plain Python values.

    Only those take on the declared datatype: an array is never cast.
    """
    masks = sys.modules.get("numpy.ma")  # which NumPy would import just for this
    if isinstance(value, getattr(masks, "MaskedArray", ())):
        raise invalid("a masked array would lose its mask; send its filled() values")
    if isinstance(value, np.ndarray | np.generic) and not isinstance(value, bytes | str):
        return np.asarray(value)
    try:
        if hasattr(value, "__dlpack__"):
            return from_dlpack(value)
        if not code:
            return _undeclared(value)
        if code == BYTES:
            return np.array(value, dtype=object)
        return _numbers(value, code)
    except (TypeError, ValueError, BufferError, RuntimeError, OverflowError) as error:
        raise invalid(f"cannot take a {type(value).__name__} as {NAMES.get(code, 'a tensor')}: {error}") from None


def _undeclared(value: Any) -> Array:
    """A topic has no declaration, so Python's own values get the datatype that NumPy gives them."""
    elements = np.array(value, dtype=object)
    return elements if any(isinstance(element, bytes | str) for element in elements.flat) else np.asarray(value)


def _numbers(value: Any, code: int) -> Array:
    array, dtype = np.asarray(value), dtype_of(code)
    if hasattr(value, "__array__"):
        return array
    if array.dtype.kind not in "biuf":
        raise ValueError("its elements are not numbers that fit 64 bits")
    if dtype.kind not in "biu":
        return array.astype(dtype)
    # Through Python's own integers, since NumPy makes floats of a list such as [1, 2**63].
    exact = np.array(value, dtype=object)
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not all(least <= number <= most and number == int(number) for number in exact.flat):
        raise ValueError("a value is out of range, or not a whole number")
    return exact.astype(dtype)


def zeros(code: int, shape: tuple[int, ...]) -> Array:
    """For BYTES, the elements are empty."""
    return np.full(shape, b"", object) if code == BYTES else np.zeros(shape, dtype_of(code))


def decode_raw(data: bytes, code: int, shape: tuple[int, ...]) -> Array:
    """Reads a file's little-endian elements. Bytes after the last number are ignored."""
    if code == BYTES:
        return decode_strings(data, shape)
    dtype, count = dtype_of(code), math.prod(shape)
    if len(data) < count * dtype.itemsize:
        raise invalid(f"its file has {len(data)} bytes, fewer than {count * dtype.itemsize}")
    return np.frombuffer(data, f"<u{dtype.itemsize}", count).astype(f"u{dtype.itemsize}").view(dtype).reshape(shape)


def encode_strings(array: Array) -> bytes:
    """Returns a BYTES payload. `str` elements become UTF-8."""
    parts = []
    for index, element in enumerate(array.ravel().tolist()):
        try:
            data = element.encode() if isinstance(element, str) else memoryview(element).tobytes()
            if isinstance(element, np.number | np.ndarray):
                raise TypeError
            parts += [_PREFIX.pack(len(data)), data]
        except TypeError:
            raise invalid(f"BYTES element {index} is a {type(element).__name__}, not bytes or str") from None
        except (UnicodeError, struct.error) as error:
            raise invalid(f"BYTES element {index}: {error}") from None
    return b"".join(parts)


def decode_strings(data: bytes, shape: tuple[int, ...]) -> Array:
    """Returns an object array of `bytes`."""
    count, at = math.prod(shape), 0
    elements = []
    for index in range(count):  # ends early, unless the data is long enough
        if len(data) - at < 4:
            raise invalid(f"BYTES data ends after {index} of the {count} elements of shape {show_shape(shape)}")
        (size,) = _PREFIX.unpack_from(data, at)
        at += 4
        if size > len(data) - at:
            raise invalid(f"BYTES element {index} states a length of {size}, but only {len(data) - at} bytes remain")
        elements.append(data[at : at + size])
        at += size
    if at != len(data):
        raise invalid(
            f"{len(data) - at} bytes are left over after the {count} BYTES elements of shape {show_shape(shape)}"
        )
    return np.array(elements, dtype=object).reshape(shape)
