"""DLPack, with what NumPy leaves out: bare capsules and BF16."""

import ctypes
from typing import Any

import numpy as np

from .._base.errors import invalid
from .datatypes import BF16, Array, code_of_dtype, dtype_of

CPU = (1, 0)
_HOST_DEVICES = (1, 3, 11)  # the CPU's own memory, and that which CUDA or ROCm has pinned
_UINT, _BFLOAT = 1, 4


class _Tensor(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    )


class _Versioned(ctypes.Structure):
    """The start of a DLManagedTensorVersioned."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_is_capsule = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _header(capsule: Any) -> _Tensor:
    """Raises ValueError for anything but an unused capsule."""
    if _is_capsule(capsule, b"dltensor_versioned"):
        return _Versioned.from_address(_pointer_of(capsule, b"dltensor_versioned")).tensor  # type: ignore[no-any-return]
    return _Tensor.from_address(_pointer_of(capsule, b"dltensor"))


class _Capsule:
    """Hands NumPy a capsule that has been exported already."""

    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return CPU


def _check_device(device_type: int) -> None:
    if device_type not in _HOST_DEVICES:
        raise invalid(f"it is not in CPU memory (DLPack device type {int(device_type)}); copy it to the CPU first")


def _resolved(producer: Any) -> Any:
    """Torch negates and conjugates lazily, by bits that DLPack cannot carry. These copy only if a bit is set."""
    for method in "resolve_conj", "resolve_neg":
        if hasattr(producer, method):
            producer = getattr(producer, method)()
    return producer


def from_dlpack(source: Any) -> Array:
    """Returns a view of a DLPack producer or capsule."""
    if isinstance(source, np.ndarray):
        return source
    if hasattr(source, "__dlpack__"):
        _check_device(source.__dlpack_device__()[0])
        source = _resolved(source).__dlpack__()
    header = _header(source)
    _check_device(header.device_type)
    has_memory, bfloat = bool(header.data), header.code == _BFLOAT
    if bfloat:
        header.code = _UINT
    producer: Any = _Capsule(source)
    array = np.from_dlpack(producer)
    if array.size and not has_memory:  # NumPy has made up some, which holds old bytes
        raise invalid("it has no memory behind it, as torch's lazy zeros have none; clone it first")
    return array.view(dtype_of(BF16)) if bfloat else array


def to_dlpack(array: Array) -> Any:
    """Returns a capsule of the older kind, which every consumer takes."""
    if not array.flags.writeable or not array.dtype.isnative:  # which that kind cannot express
        array = array.astype(array.dtype.newbyteorder("="))
    return export_bfloat16(array) if code_of_dtype(array.dtype) == BF16 else array.__dlpack__()


def export_bfloat16(array: Array, **options: Any) -> Any:
    """Takes the options of `__dlpack__`."""
    capsule = np.asarray(array).view(np.uint16).__dlpack__(**options)
    _header(capsule).code = _BFLOAT
    return capsule
