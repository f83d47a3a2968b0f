"""The conversions that Triton's bindings make of a model's arguments."""

from collections.abc import Iterable
from typing import Any, SupportsIndex, SupportsInt, TypeAlias, TypeVar

import numpy as np

Text: TypeAlias = str | bytes | bytearray
Integer: TypeAlias = SupportsIndex | SupportsInt
_Item = TypeVar("_Item")


def text(value: Text, what: str) -> str:
    """Bytes are UTF-8. Any that are not show as escapes, so that a message or a log line is not lost."""
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="backslashreplace")
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a str or bytes, not a {type(value).__name__}")
    return str.__str__(value)  # the plain text of a subclass, such as an enum's member


def integer(value: Integer, what: str) -> int:
    """Takes any number but a Python float, and an array of one element."""
    number: Any = value.reshape(()) if isinstance(value, np.ndarray) and value.size == 1 else value
    if isinstance(number, float | str | bytes) or not (hasattr(number, "__index__") or hasattr(number, "__int__")):
        raise TypeError(f"{what} must be an integer, not a {type(value).__name__}")
    return int(number)


def real(value: Any) -> float:
    """Takes any number, and an array of one element."""
    return float(value.reshape(()) if isinstance(value, np.ndarray) and value.size == 1 else value)


def items(values: Iterable[_Item] | None, what: str) -> list[_Item]:
    if values is None or isinstance(values, Text):
        raise TypeError(f"{what} must be a list, not a {type(values).__name__}")
    return list(values)
