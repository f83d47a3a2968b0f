"""Calling models."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from typing import Any

from ._call import empty
from ._caller import Caller, Request
from ._conn import Pending, Response
from ._control import resolve_socket
from ._datatypes import Array
from ._endpoint import WAIT_LIMIT
from ._errors import Code, Error, WouldBlock
from ._express import express
from ._extensions import Param
from ._spec import Spec

_RETRY_SECONDS = 0.002


def connect(
    name: str, *, socket: "str | os.PathLike[str] | None" = None, budget: int | None = None, wait: float = WAIT_LIMIT
) -> "Model":
    """Returns a handle on a model, once the daemon and an instance of the model are up.

    `wait` is how many seconds to wait for those, here and in calls with no timeout, or for room in the
    budget. `budget` limits the bytes of shared memory that inputs take.
    """
    return Model(Caller(name, resolve_socket(socket), budget, wait))


class Model:
    """A handle on all instances of one model, which follows them as they come and go.

    Any number of threads and event loops may use it. Its calls take these arguments:

    - `inputs` maps names to arrays, DLPack producers or plain Python values. An array in shared
      memory, from `empty` or from a response, goes by reference; any other is copied once.
    - `outputs` names the requested outputs. None means all.
    - `params` and `id` reach the model.
    - `timeout`, in seconds, covers the whole call. The model sees the deadline.
    - `donate` gives the model the inputs that are in shared memory, to write to or keep with no copy.
      Do not use them afterwards.
    """

    def __init__(self, caller: Caller) -> None:
        """Use `connect`."""
        self._caller = caller

    @property
    def inputs(self) -> dict[str, Spec]:
        """What the model declared when it was last linked."""
        return dict(self._caller.schema.inputs.specs)

    @property
    def outputs(self) -> dict[str, Spec]:
        return dict(self._caller.schema.outputs.specs)

    @property
    def decoupled(self) -> bool:
        return self._caller.schema.decoupled

    def empty(self, shape: int | Sequence[int], dtype: Any) -> Array:
        """Returns an array in shared memory to fill in, which may hold old bytes."""
        caller = self._caller
        array = express.empty(caller.endpoint, caller.heap, shape, dtype) if express else None
        return empty(shape, dtype, caller.alloc) if array is None else array

    def call(
        self,
        inputs: Mapping[str, Any],
        outputs: Collection[str] | None = None,
        *,
        params: Mapping[str, Param] | None = None,
        id: str = "",
        timeout: float | None = None,
        donate: bool = False,
    ) -> Response:
        """Calls an ordinary model, and returns its outputs."""
        caller, request = self._caller, Request(inputs, outputs, params, id, timeout, donate, True)
        pending = (express and caller.submit_usual(request)) or caller.submit(request)
        return self._only(caller.next(pending, request))

    def stream(
        self,
        inputs: Mapping[str, Any],
        outputs: Collection[str] | None = None,
        *,
        params: Mapping[str, Param] | None = None,
        id: str = "",
        timeout: float | None = None,
        donate: bool = False,
    ) -> Iterator[Response]:
        """Yields the responses of a model of either kind. Closing or dropping the iterator cancels the call."""
        caller, request = self._caller, Request(inputs, outputs, params, id, timeout, donate, single=False)
        pending = caller.submit(request)
        try:
            yield from iter(lambda: caller.next(pending, request), None)
        finally:
            caller.cancel(pending)

    async def acall(
        self,
        inputs: Mapping[str, Any],
        outputs: Collection[str] | None = None,
        *,
        params: Mapping[str, Param] | None = None,
        id: str = "",
        timeout: float | None = None,
        donate: bool = False,
    ) -> Response:
        """`call` for asyncio. Cancelling the task cancels the call."""
        request = Request(inputs, outputs, params, id, timeout, donate, single=True)
        return self._only(await self._anext(await self._asubmit(request), request))

    async def astream(
        self,
        inputs: Mapping[str, Any],
        outputs: Collection[str] | None = None,
        *,
        params: Mapping[str, Param] | None = None,
        id: str = "",
        timeout: float | None = None,
        donate: bool = False,
    ) -> AsyncIterator[Response]:
        """`stream` for asyncio."""
        request = Request(inputs, outputs, params, id, timeout, donate, single=False)
        pending = await self._asubmit(request)
        try:
            while (response := await self._anext(pending, request)) is not None:
                yield response
        finally:
            self._caller.cancel(pending)

    def close(self) -> None:
        """Fails the calls in flight, and frees the links. Arrays stay valid."""
        self._caller.close()

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _only(self, response: Response | None) -> Response:
        if response is None:
            raise Error(Code.INTERNAL, f"model {self._caller.schema.name!r} ended the call with no response")
        return response

    async def _asubmit(self, request: Request) -> Pending:
        while True:
            try:
                return self._caller.submit(request, block=False)
            except WouldBlock as blocked:
                self._caller.check_patience(request, blocked.reason)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _anext(self, pending: Pending, request: Request) -> Response | None:
        caller, loop = self._caller, asyncio.get_running_loop()
        arrived = asyncio.Event()

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # the loop is closed
                loop.call_soon_threadsafe(arrived.set)

        with caller.watching(pending, wake) as ready:
            if not ready:
                timer = (
                    None if request.until is None else loop.call_later(request.until - time.monotonic(), arrived.set)
                )
                try:
                    await arrived.wait()
                finally:
                    if timer is not None:
                        timer.cancel()
        return caller.next(pending, request)
