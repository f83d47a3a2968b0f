"""What a model declares."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from .._base.errors import invalid
from .datatypes import NAMES, parse_datatype

Fields: TypeAlias = tuple[str, int, tuple[int, ...] | None, bool]  # a named `Spec`, as the C library has it


@dataclass(frozen=True, init=False)
class Spec:
    """One input or output of a model.

    `datatype` is a name such as "FP32" or a dtype of NumPy or torch; `bytes` and `str` mean BYTES.
    `shape` has -1 for a dimension of any size, is empty for a scalar, and None for any rank.
    `optional` lets a caller leave out an input, or the model an output.
    """

    datatype: str
    shape: tuple[int, ...] | None
    optional: bool

    def __init__(self, datatype: Any, shape: Sequence[int] | None = None, *, optional: bool = False) -> None:
        object.__setattr__(self, "datatype", NAMES[parse_datatype(datatype)])
        object.__setattr__(self, "shape", None if shape is None else tuple(shape))
        object.__setattr__(self, "optional", optional)


def show_shape(shape: Iterable[int]) -> str:
    return f"[{','.join(map(str, shape))}]"


def check_form(spec: Spec, code: int, shape: tuple[int, ...]) -> None:
    """Checks a tensor that does not pass through the C library."""
    if NAMES[code] != spec.datatype:
        raise invalid(f"datatype is {NAMES[code]}, but the model declares {spec.datatype}")
    declared = shape if spec.shape is None else spec.shape
    if len(declared) != len(shape) or any(want not in (-1, dim) for want, dim in zip(declared, shape, strict=True)):
        raise invalid(f"shape is {show_shape(shape)}, but the model declares {show_shape(declared)}")


def specs_from(fields: Iterable[Fields]) -> dict[str, Spec]:
    return {name: Spec(NAMES[code], shape, optional=optional) for name, code, shape, optional in fields}


def fields_of(specs: Mapping[str, Spec]) -> tuple[Fields, ...]:
    return tuple((name, parse_datatype(spec.datatype), spec.shape, spec.optional) for name, spec in specs.items())


class Schema(NamedTuple):
    """All that a model declares. The C library checks its limits."""

    name: str
    inputs: dict[str, Spec]
    outputs: dict[str, Spec]
    decoupled: bool

    def fields(self) -> tuple[str, tuple[Fields, ...], tuple[Fields, ...], bool]:
        return self.name, fields_of(self.inputs), fields_of(self.outputs), self.decoupled
