"""Runs a config's model_warmup samples."""

import math
import os
import threading
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from .._base.errors import Error, invalid, log
from .._values.arrays import decode_raw, zeros
from .._values.datatypes import BYTES, Array, dtype_of, parse_datatype
from .._values.spec import Schema, Spec, check_form
from .added_inputs import AddedInputs
from .declaration import Declaration, datatype_of
from .exchange import Exchange, Prepared
from .executor import Executor
from .messages import InferenceResponse


class _Outcome:
    def __init__(self) -> None:
        self.done = threading.Event()
        self.failure: Error | None = None


class _WarmupExchange(Exchange):
    def __init__(self, declaration: Declaration, outcome: _Outcome) -> None:
        self.decoupled = declaration.decoupled
        self._outputs = declaration.schema.outputs
        self._iterative = declaration.iterative
        self._outcome = outcome

    def wanted(self) -> Iterable[str]:
        return self._outputs

    def reschedule(self, wanted: bool) -> None:
        """A sample gets one pass, since made-up inputs might never come to an end."""
        if not self._iterative:
            super().reschedule(wanted)
        elif wanted:
            self._outcome.done.set()

    def prepare(self, response: InferenceResponse) -> Prepared:
        return "discarded" if response._error is None else response._error._error()

    def deliver(self, prepared: Prepared, final: bool) -> None:
        if not self.ended and (final or isinstance(prepared, Error)):
            self.ended = True
            self._outcome.failure = prepared if isinstance(prepared, Error) else None
            self._outcome.done.set()

    def __del__(self) -> None:
        if not self._outcome.done.is_set():
            self.deliver(invalid("the model dropped the request without a response or its final flag"), True)


def warm_up(
    samples: list[dict[str, Any]], directory: str, declaration: Declaration, added: AddedInputs, executor: Executor
) -> None:
    for sample in samples:
        log.debug("running the warm-up sample %r", sample["name"])
        try:
            for _ in range(max(sample["count"], 1)):
                _run(sample, directory, declaration, added, executor)
        except (Error, OSError) as error:
            raise invalid(f"model_warmup {sample['name']!r}: {error}") from None


def _run(
    sample: dict[str, Any], directory: str, declaration: Declaration, added: AddedInputs, executor: Executor
) -> None:
    """A batch is that many requests of one row each. Each is a whole sequence, unless the sample gives controls."""
    if sample["batch_size"] > (most := max(declaration.max_batch_size, 1)):
        raise invalid(f"batch_size is {sample['batch_size']}, above {most}")
    specs = declaration.schema.inputs | added.specs
    _check_names(declaration.schema, sample["inputs"].keys() - added.specs.keys())
    rows = (1,) * (declaration.max_batch_size > 0)
    outcomes = [_Outcome() for _ in range(sample["batch_size"])]
    inputs = [
        added.controls(0, start=True, end=True, ready=True)
        | added.states({})
        | {name: _array(name, source, specs[name], rows, directory) for name, source in sample["inputs"].items()}
        for _ in outcomes
    ]
    if outcomes:
        executor.execute([_WarmupExchange(declaration, outcome) for outcome in outcomes], inputs)
    for outcome in outcomes:
        outcome.done.wait()
        if outcome.failure is not None:
            raise outcome.failure


def _check_names(schema: Schema, names: Collection[str]) -> None:
    for name in sorted(names):
        if name not in schema.inputs:
            raise invalid(f"model {schema.name!r} has no input {name!r}; its inputs are {list(schema.inputs)}")
    missing = sorted(name for name, spec in schema.inputs.items() if not spec.optional and name not in names)
    if missing:
        raise invalid(f"model {schema.name!r} needs the inputs {missing}, which were not given")


def _array(name: str, source: dict[str, Any], spec: Spec, rows: tuple[int, ...], directory: str) -> Array:
    code, shape = parse_datatype(datatype_of(source["data_type"])), (*rows, *source["dims"])
    try:
        if min(shape, default=0) < 0:
            raise invalid("its dims must all be given")
        check_form(spec, code, shape)
        if "input_data_file" in source:
            with open(os.path.join(directory, "warmup", source["input_data_file"]), "rb") as file:
                return decode_raw(file.read(), code, shape)
    except Error as error:
        raise invalid(f"input {name!r}: {error}") from None
    if code == BYTES or not source.get("random_data"):
        return zeros(code, shape)
    dtype = dtype_of(code)
    size = math.prod(shape) * dtype.itemsize
    return (
        np.random.default_rng().integers(0, 2 if dtype.kind == "b" else 256, size, np.uint8).view(dtype).reshape(shape)
    )
