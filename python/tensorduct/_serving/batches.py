"""Joins the calls of a batch into one call of a function, and parts the result."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._base.errors import Code, Error
from .._base.settings import Param
from .._values.datatypes import Array
from .call import Call, ordinary_empty


class Batch:
    """What a function with `max_batch` gets as its parameter `call`."""

    def __init__(self, calls: list[Call], rows: list[slice]) -> None:
        self.calls = calls
        """The batch's calls, each with its own `params`, `id`, `deadline`, `sequence` and `response_params`."""
        self.rows = rows
        """Which rows each of `calls` has, in every input and output."""
        self.response_params: dict[str, Param] = {}
        """The parameters of every call's response, for the model to set."""

    def wants(self, output: str) -> bool:
        """Reports whether any of the calls requested an output."""
        return any(call.wants(output) for call in self.calls)

    def empty(self, shape: int | Sequence[int], dtype: Any) -> Array:
        """Returns an array to fill in, which is in shared memory if the batch is one call."""
        if len(self.calls) == 1:
            return self.calls[0].empty(shape, dtype)
        return ordinary_empty(shape, dtype)

    def cancelled(self) -> bool:
        """Reports whether every call has been cancelled."""
        return all(call.cancelled() for call in self.calls)


def rows_of(inputs: list[dict[str, Array]]) -> list[slice]:
    """The library has checked that a call's inputs agree on their rows. A call with no input counts as one row."""
    rows, start = [], 0
    for arrays in inputs:
        count = next(map(len, arrays.values()), 1)
        rows.append(slice(start, start + count))
        start += count
    return rows


def joined(inputs: list[dict[str, Array]]) -> dict[str, Array]:
    """The calls of a batch have the same inputs, with the same shapes apart from their rows."""
    if len(inputs) == 1:
        return inputs[0]
    return {name: np.concatenate([one[name] for one in inputs]).view(type(first)) for name, first in inputs[0].items()}


def parted(outputs: dict[str, Any], batch: Batch) -> list[dict[str, Any]]:
    """Returns each call's rows of the outputs."""
    total = batch.rows[-1].stop
    outputs = {name: value for name, value in outputs.items() if value is not None}
    for name, value in outputs.items():
        if batch.wants(name) and _count_rows(value) != total:
            raise Error(
                Code.INTERNAL, f"wrong output: {name!r} has {_count_rows(value)} rows, but the batch has {total}"
            )
    if len(batch.calls) == 1:
        return [outputs]
    # The library drops an output that was not requested, and refuses one that was not declared.
    return [
        {name: value[rows] if call.wants(name) else value for name, value in outputs.items()}
        for call, rows in zip(batch.calls, batch.rows, strict=True)
    ]


def _count_rows(value: Any) -> int:
    try:
        return 0 if isinstance(value, str | bytes) else len(value)
    except TypeError:  # a scalar
        return 0
