"""What a model declares, and the one check of names, datatypes and shapes against it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ._datatypes import NAMES, parse_datatype
from ._errors import invalid


@dataclass(frozen=True, init=False)
class Spec:
    """One input or output of a model.

    `datatype` is a name such as "FP32" or a NumPy dtype; `bytes` and `str` mean BYTES.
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


class SpecList:
    """A model's inputs or its outputs."""

    def __init__(self, model: str, noun: str, specs: Mapping[str, Spec]) -> None:
        self.model = model
        self.noun = noun
        self.specs = dict(specs)
        self.names = list(specs)
        self.indices = {name: index for index, name in enumerate(specs)}
        self.required = frozenset(name for name, spec in specs.items() if not spec.optional)

    def find(self, name: str) -> Spec:
        if name not in self.specs:
            raise invalid(f"model {self.model!r} has no {self.noun} {name!r}; its {self.noun}s are {self.names}")
        return self.specs[name]

    def pick(self, names: Iterable[str]) -> frozenset[str]:
        picked: set[str] = set()
        for name in names:
            self.find(name)
            if name in picked:
                raise invalid(f"{self.noun} {name!r} of model {self.model!r} is named twice")
            picked.add(name)
        return frozenset(picked)

    def check(self, name: str, code: int, shape: tuple[int, ...]) -> None:
        spec = self.find(name)
        if NAMES[code] != spec.datatype:
            raise invalid(f"datatype is {NAMES[code]}, but the model declares {spec.datatype}")
        want = spec.shape
        if want is not None and (
            len(want) != len(shape) or any(w not in (-1, d) for w, d in zip(want, shape, strict=True))
        ):
            raise invalid(f"shape is {show_shape(shape)}, but the model declares {show_shape(want)}")


class Plan(NamedTuple):
    """Which inputs a call sends and which outputs it wants."""

    inputs: frozenset[str]
    outputs: frozenset[str]


class Schema:
    """A model's metadata. The daemon checks its limits."""

    read_only = False  # the model has declared that it never writes to its inputs

    def __init__(self, name: str, inputs: Mapping[str, Spec], outputs: Mapping[str, Spec], decoupled: bool) -> None:
        self.name = name
        self.inputs = SpecList(name, "input", inputs)
        self.outputs = SpecList(name, "output", outputs)
        self.decoupled = decoupled

    def plan(self, inputs: Iterable[str], outputs: Collection[str]) -> Plan:
        """No outputs means all."""
        plan = Plan(self.inputs.pick(inputs), self.outputs.pick(outputs or self.outputs.names))
        if missing := self.inputs.required - plan.inputs:
            raise invalid(f"model {self.name!r} needs the inputs {sorted(missing)}, which were not given")
        return plan

    def message(self) -> dict[str, Any]:
        """Returns the fields of the control channel's Model."""

        def specs(side: SpecList) -> list[dict[str, Any]]:
            return [
                {
                    "name": name,
                    "data_type": parse_datatype(spec.datatype),
                    "shape": spec.shape or (),
                    "any_shape": spec.shape is None,
                    "optional": spec.optional,
                }
                for name, spec in side.specs.items()
            ]

        return {
            "name": self.name,
            "inputs": specs(self.inputs),
            "outputs": specs(self.outputs),
            "decoupled": self.decoupled,
        }

    @staticmethod
    def from_message(model: Any) -> "Schema":
        def specs(messages: Iterable[Any]) -> dict[str, Spec]:
            return {
                m.name: Spec(NAMES.get(m.data_type), None if m.any_shape else m.shape, optional=m.optional)
                for m in messages
            }

        return Schema(model.name, specs(model.inputs), specs(model.outputs), model.decoupled)
