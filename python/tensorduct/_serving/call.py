"""A model's view of one call."""

from collections.abc import Sequence
from typing import Any

from .. import _core
from .._base.settings import Param
from .._values.datatypes import Array
from .seats import SequenceCall

_LARGE_BYTES = 64 << 10  # up to this size, a copy costs less than finding out how to avoid it


class Call:
    """What a model's function gets as its parameter `call`, if it has one."""

    _job: _core.Job  # which is set once the call has come
    _params: dict[str, Param] | None = None  # until the model asks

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
