"""A model's view of one call."""

import enum
import math
import operator
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ._buffers import Buffer, View
from ._datatypes import Array, dtype_of, parse_datatype
from ._decode import Deferred
from ._encode import INLINE_BYTES, Allocator
from ._endpoint import WAIT_LIMIT
from ._errors import Code, Error
from ._express import express
from ._extensions import Extensions, Param
from ._link import WINDOW
from ._memory import RECHECK_SECONDS, SMALL_BYTES, Stall
from ._private import PrivateView
from ._regions import Region
from ._spec import Plan

if TYPE_CHECKING:
    from ._peer import Peer

EXPIRED = Error(Code.DEADLINE_EXCEEDED, "the call's deadline has passed")


_RIVAL_SECONDS = 1.0  # that a stream's reader may keep the serving thread from other callers


class Streaming(enum.Enum):
    """How far a call has come with its responses."""

    NOT_YET = enum.auto()
    AFTER_SMALL = enum.auto()
    AFTER_LARGE = enum.auto()  # the reader gives credit as soon as it has read that response


def empty(shape: int | Sequence[int], datatype: Any, alloc: Allocator) -> Array:
    """Returns an array in shared memory, unless it is so small that it rides in the ring."""
    dtype = datatype if isinstance(datatype, np.dtype) else dtype_of(parse_datatype(datatype))
    dims: tuple[int, ...]
    if type(shape) is int:
        dims, size = (shape,), shape * dtype.itemsize
    else:
        dims = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
        size = math.prod(dims) * dtype.itemsize
    if size <= INLINE_BYTES or min(dims) < 0 or dtype.kind in "OSUT":
        return np.zeros(dims, dtype)
    if dtype.kind not in "fiu":
        parse_datatype(dtype)
    buffer, offset = alloc(size, 0)
    return View(buffer, offset, False).array(dims, dtype)


class Call:
    """What a model's function gets as its parameter `call`, if it has one."""

    # Set only on the calls that need them, which keeps the others quick.
    _extensions: Extensions | None = None
    _cause: Error | None = None  # why it was cancelled
    _response_params: dict[str, Param] | None = None
    _mappings: Sequence["weakref.ref[PrivateView]"] = ()
    _regions: Sequence[Buffer] = ()
    _timed = False
    _deferred = False  # some inputs are yet to be decoded
    _stream: Iterator[Any] | None = None
    _credit = WINDOW
    _outbox: "deque[tuple[bool, int, Callable[[], None]]] | None" = None  # replies that wait for credit
    _outbox_bytes = 0
    _streaming = Streaming.NOT_YET
    _urged = False  # it is never held back for memory
    _parked = False  # out of credit, and so off the queue
    _queued = True
    _arrived = 0.0  # on the monotonic clock, if its queue needs to know

    def __init__(self, peer: "Peer", ident: int, plan: Plan, inputs: dict[str, Any]) -> None:
        self._peer = peer
        self._ident = ident
        self._plan = plan
        self._inputs = inputs

    def wants(self, output: str) -> bool:
        """Reports whether the caller requested an output. The others are dropped."""
        return output in self._plan.outputs

    def empty(self, shape: int | Sequence[int], dtype: Any) -> Array:
        """Returns an array in shared memory to fill in, which may hold old bytes.

        Returned as an output it costs no copy, unless the model still refers to it then.
        """
        array = express.empty(self._peer.endpoint, self._peer.heap, shape, dtype) if express else None
        return empty(shape, dtype, self._alloc) if array is None else array

    @property
    def params(self) -> dict[str, Param]:
        """The request parameters."""
        return self._extensions.params if self._extensions else {}

    @property
    def response_params(self) -> dict[str, Param]:
        """The parameters of the next response, for the model to set."""
        if self._response_params is None:
            self._response_params = {}
        return self._response_params

    @property
    def id(self) -> str:
        """The name that the caller gave the call, or ""."""
        return self._extensions.request_id if self._extensions else ""

    @property
    def deadline(self) -> float | None:
        """When the caller gives up, on the clock of `time.time`."""
        return self._extensions.deadline_ns / 1e9 if self._extensions and self._extensions.deadline_ns else None

    def cancelled(self) -> bool:
        """Reports whether the caller has cancelled, died or reached its deadline. Any thread may ask."""
        endpoint = self._peer.endpoint
        with endpoint.lock:
            endpoint.poll()
        return self._why_cancelled() is not None

    def _take_inputs(self) -> dict[str, Any]:
        """Hands the inputs to the model, as the call starts. It raises an `Error` for an input that is not valid."""
        inputs, self._inputs = self._inputs, {}
        if self._deferred:
            return {name: value.decode() if isinstance(value, Deferred) else value for name, value in inputs.items()}
        return inputs

    def _why_cancelled(self) -> Error | None:
        deadline = self._extensions and self._extensions.deadline_ns
        return EXPIRED if deadline and time.time_ns() >= deadline else self._cause

    def _lost_region(self) -> str:
        """Returns why the model may have read zeros in place of an input, if it may."""
        if any(isinstance(buffer.segment, Region) and buffer.segment.truncated for buffer in self._regions):
            return "an input's shared-memory region was truncated, or its file system is full; register it again"
        return ""

    def _alloc(self, size: int, holding: int) -> tuple[Buffer, int]:
        deadline = self.deadline if self._extensions else None
        left = WAIT_LIMIT if deadline is None else deadline - time.time()
        peer = self._peer
        with peer.endpoint.lock:
            # A generator's responses wait for their turn in the queue. A response sender's wait here.
            if peer.decoupled and self._stream is None and size > SMALL_BYTES and not holding:
                self._await_share()
            return peer.endpoint.memory.alloc_locked(peer.heap, size, time.monotonic() + left, holding)

    def _await_share(self) -> None:
        peer, stall = self._peer, Stall()
        endpoint, memory = peer.endpoint, peer.endpoint.memory
        while memory.over_share(peer.held_bytes()) and peer.waits_for_share(self):
            cause = self._why_cancelled()
            if cause is not None:
                raise Error(cause.code, cause.message)
            stalled = stall.observe(peer.held_bytes())
            blocks_others = threading.current_thread() is threading.main_thread() and peer.others_wait()
            if (stalled >= WAIT_LIMIT and self.deadline is None) or (stalled >= _RIVAL_SECONDS and blocks_others):
                raise memory.no_room("more replies to this caller")
            endpoint.wait(lambda: False, time.monotonic() + RECHECK_SECONDS, spin=False)

    def _note_response(self, size: int) -> None:
        """Takes the bytes of a stream's latest response."""
        self._streaming = Streaming.AFTER_LARGE if size > SMALL_BYTES else Streaming.AFTER_SMALL
