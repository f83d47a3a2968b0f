"""A model's view of one call."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _core
from .._base.settings import Param
from .._values.arrays import kind_for
from .._values.datatypes import Array
from .seats import SequenceCall

_LARGE_BYTES = 64 << 10  # up to this size, a copy costs less than finding out how to avoid it


def ordinary_empty(shape: int | Sequence[int], dtype: Any) -> Array:
    """Returns what `Call.empty` would, but not in shared memory."""
    array_class, element = kind_for(dtype)
    return np.ndarray.__new__(array_class, shape, element)


class Call:
    """What a model's function gets as its parameter `call`, if it has one."""

    _job: _core.Job  # which is set once the call has come
    _params: dict[str, Param] | None = None  # until the model asks
    _shares_loop = False  # with other calls of an async def

    sequence: SequenceCall | None = None
    """The call's `id`, `start`, `end` and `state`, if the model has declared `max_sequences`."""

    def __init__(self) -> None:
        self._response_params: dict[str, Param] = {}

    def wants(self, output: str) -> bool:
        """Reports whether the caller requested an output. The others are dropped."""
        return self._job.wants(output)

    def empty(self, shape: int | Sequence[int], dtype: Any) -> Array:
        """Returns an array in shared memory to fill in, which may hold old bytes.

        Returned as an output it costs no copy, unless the model still refers to it then. A generator's
        local variable does not count if it is not read again.
        """
        if self._shares_loop:
            # A wait for room would stop the very tasks that hold the memory.
            budget_bytes, used_bytes, _ = self._job.usage()
            if 2 * used_bytes >= budget_bytes:
                return ordinary_empty(shape, dtype)
        return self._job.empty(shape, dtype)

    @property
    def params(self) -> dict[str, Param]:
        """The request parameters."""
        if self._params is None:
            self._params = self._job.params()
        return self._params

    @property
    def response_params(self) -> dict[str, Param]:
        """The parameters of the next response, for the model to set."""
        return self._response_params

    @property
    def id(self) -> str:
        """The name that the caller gave the call, or ""."""
        return self._job.id()

    @property
    def deadline(self) -> float | None:
        """When the caller gives up, on the clock of `time.time`."""
        return self._job.deadline_ns() / 1e9 or None

    def cancelled(self) -> bool:
        """Reports whether the caller has cancelled, died or reached its deadline. Any thread may ask."""
        return self._job.why_cancelled() is not None


class StreamCall(Call):
    """A generator's call."""

    _has_large_array = False  # from `empty`

    def empty(self, shape: int | Sequence[int], dtype: Any) -> Array:
        array = super().empty(shape, dtype)
        self._has_large_array |= array.nbytes > _LARGE_BYTES
        return array
