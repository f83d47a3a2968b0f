"""Triton's Tensor."""

import enum
from typing import Any

import numpy as np

from .. import _core
from .._base.errors import Error
from .._core import is_dense
from .._values import dlpack
from .._values.datatypes import BF16_BITS, BYTES, Array, code_of_dtype
from .arguments import Text, text


class TritonModelException(Exception):
    pass


def _element_bytes(element: Any) -> bytes:
    """Triton sends the printed form of an element that is not bytes."""
    return bytes(element) if isinstance(element, bytes | bytearray) else str(element).encode()


def as_bytes_elements(array: Array) -> Array:
    return np.array([_element_bytes(element) for element in array.ravel().tolist()], object).reshape(array.shape)


def _checked(name: Text, array: Array) -> tuple[str, Array]:
    name = text(name, "a tensor's name")
    if not isinstance(array, np.ndarray | np.generic):
        raise TypeError(f"tensor {name!r} needs a NumPy array, not a {type(array).__name__}")
    if not name:
        raise TritonModelException("a tensor's name cannot be empty")
    try:
        code = code_of_dtype(array.dtype)
    except Error as error:
        raise TritonModelException(f"tensor {name!r}: {error}") from None
    # Triton takes a snapshot of these at once, so models reuse them.
    if code == BYTES:
        return name, as_bytes_elements(array)
    return name, array if array.flags.c_contiguous else array.copy()


class Access(enum.Enum):
    """Whether a model could write to a tensor. One that is only passed on needs no copy.

    SEALED -> OPEN when the model asks for the array; SEALED -> FORWARDED -> OPEN, with a copy, if a call came first.
    """

    SEALED = enum.auto()  # it came over a link, and the model has never had its array
    FORWARDED = enum.auto()  # the same, and another model may be reading it
    OPEN = enum.auto()


SEALED, _FORWARDED, _OPEN = Access  # a member is slow to look up


class Tensor:
    __slots__ = ("_access", "_array", "_name")

    def __init__(self, name: Text, array: Array, /) -> None:
        if type(name) is not str or not name or not is_dense(array):
            name, array = _checked(name, array)
        self._name: str = name
        self._array = array
        self._access = _OPEN

    @staticmethod
    def _wrap(name: str, array: Array) -> "Tensor":
        """For an array that has come over a link, and needs no check."""
        tensor = Tensor.__new__(Tensor)
        tensor._name, tensor._array, tensor._access = name, array, SEALED
        return tensor

    def _open(self) -> Array:
        """Returns the array, for the model to write to."""
        if self._access is _FORWARDED:
            self._array = self._array.copy()
        self._access = _OPEN
        return self._array

    def _forward(self) -> tuple[Array, int]:
        """Returns the array, for a model that may read it at any later time, and what can be promised of it."""
        if self._access is _OPEN:
            return self._array, _core.MAY_CHANGE
        self._access = _FORWARDED
        return self._array, _core.NOT_BY_SENDER

    def name(self) -> str:
        return self._name

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def is_cpu(self) -> bool:
        return True

    def triton_dtype(self) -> int:
        return code_of_dtype(self._array.dtype)

    def as_numpy(self) -> Array:
        if self._array.dtype is BF16_BITS:
            raise TritonModelException(f"tensor {self._name!r} is BF16: use to_dlpack, or pip install ml_dtypes")
        if self._access is _FORWARDED:
            return self._open()
        self._access = _OPEN
        return self._array

    def to_dlpack(self) -> Any:
        if self._array.dtype.kind in "OSUT":
            raise TritonModelException(f"tensor {self._name!r} is BYTES, which DLPack does not have")
        return dlpack.to_dlpack(np.asarray(self._open()))

    def __dlpack__(self, stream: Any = None, **_: Any) -> Any:
        return self.to_dlpack()

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CPU

    @staticmethod
    def from_dlpack(name: Text, source: Any) -> "Tensor":
        try:
            return Tensor(name, source._open() if isinstance(source, Tensor) else dlpack.from_dlpack(source))
        except Error as error:
            raise TritonModelException(f"tensor {name!r}: {error}") from None
        except (ValueError, TypeError, BufferError, RuntimeError) as error:
            raise TritonModelException(
                f"tensor {name!r} needs a DLPack producer or an unused capsule: {error}"
            ) from None
