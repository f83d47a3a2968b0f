"""Users' values as NumPy arrays, and the encoding of BYTES."""

import math
import struct
from typing import Any

import numpy as np

from ._datatypes import BYTES, Array, dtype_of, parse_datatype
from ._dlpack import from_dlpack
from ._errors import invalid
from ._spec import Spec, show_shape

_PREFIX = struct.Struct("<I")


def as_array(value: Any, spec: Spec) -> Array:
    """Returns a view of an array or a DLPack producer, or else converts plain Python values.

    Only those take on the declared datatype: an array is never cast.
    """
    if isinstance(value, np.ma.MaskedArray):
        raise invalid("a masked array would lose its mask; send its filled() values")
    if isinstance(value, np.ndarray | np.generic) and not isinstance(value, bytes | str):
        return np.asarray(value)
    code = parse_datatype(spec.datatype)
    try:
        if hasattr(value, "__dlpack__"):
            return from_dlpack(value)
        if code == BYTES:
            return np.array(value, dtype=object)
        return _convert(value, code)
    except (TypeError, ValueError, BufferError, RuntimeError, OverflowError) as error:
        raise invalid(f"cannot take a {type(value).__name__} as {spec.datatype}: {error}") from None


def _convert(value: Any, code: int) -> Array:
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
