"""Calling models."""

import asyncio
import contextlib
import os
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Generator, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ._call import empty
from ._caller import Caller, Request
from ._conn import Pending, Response
from ._control import resolve_socket
from ._datatypes import Array
from ._endpoint import WAIT_LIMIT
from ._errors import Code, Error, WouldBlock
from ._express import express
from ._extensions import Param
from ._launch import RETRY_SECONDS, Launch, Line, arrival
from ._ownership import Promise
from ._private import locate
from ._spec import Spec


def connect(
    name: str,
    *,
    socket: "str | os.PathLike[str] | None" = None,
    budget: int | None = None,
    wait: float = WAIT_LIMIT,
    error_responses: bool = False,
) -> "Model":
    """Returns a handle on a model, once the daemon and an instance of the model are up.

    `wait` is how many seconds to wait for those, here and in calls with no timeout, or for room in the
    budget. `budget` limits the bytes of shared memory that inputs take. With `error_responses`, a Triton
    model's error that does not end its stream comes as a response, in `Response.error`.
    """
    return Model(Caller(name, resolve_socket(socket), budget, wait, error_responses))


class Model:
    """A handle on all instances of one model, which follows them as they come and go.

    Any number of threads and event loops may use it. Its calls take these arguments:

    - `inputs` maps names to arrays, DLPack producers or plain Python values. An array in shared
      memory, from `empty` or from a response, goes by reference, except in a stream that does not donate it.
      Any other input is copied once.
    - `outputs` names the requested outputs. None means all.
    - `params` and `id` reach the model.
    - `timeout`, in seconds, covers the whole call. The model sees the deadline.
    - `donate` gives the model the inputs that are in shared memory, to write to or keep with no copy.
      Do not use them afterwards.
    """

    def __init__(self, caller: Caller) -> None:
        """Use `connect`."""
        self._caller = caller
        self._line = Line()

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
        """Starts a call to a model of either kind, and returns an iterator of its responses.

        The iterator raises any failure. Closing or dropping the iterator cancels the call.
        """
        responses = _responses(self._start(inputs, outputs, params, id, timeout, donate))
        next(responses)
        return responses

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
        pending = await self._asubmit(request)
        await arrival(self._caller, pending, request.until)
        return self._only(self._caller.next(pending, request))

    def astream(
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
        responses = _aresponses(self._start(inputs, outputs, params, id, timeout, donate))
        with contextlib.suppress(StopIteration):
            responses.asend(None).send(None)
        return responses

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

    def _start(
        self,
        inputs: Mapping[str, Any],
        outputs: Collection[str] | None,
        params: Mapping[str, Param] | None,
        ident: str,
        timeout: float | None,
        donate: bool,
    ) -> Launch:
        try:
            request = Request(inputs, outputs, params, ident, timeout, donate, single=False)
            # The caller goes on while the model reads, so it can write to any input that it has not donated.
            request.promises = dict.fromkeys(inputs, Promise.NOT_BY_SENDER if donate else Promise.NONE)
            request.overdraws = any(isinstance(value, np.ndarray) and locate(value) for value in inputs.values())
        except Exception as error:
            return Launch.refused(error)
        launch = Launch(request, self._caller)
        self._line.start(launch)
        return launch

    async def _asubmit(self, request: Request) -> Pending:
        while True:
            try:
                return self._caller.submit(request, block=False)
            except WouldBlock as blocked:
                self._caller.check_patience(request, blocked.reason)
            await asyncio.sleep(RETRY_SECONDS)


# Each generator is taken past its first, empty yield at once: one that has not started runs no `finally`.


def _responses(launch: Launch) -> Generator[Any, None, None]:
    try:
        yield None
        yield from iter(launch.next, None)
    finally:
        launch.cancel()


async def _aresponses(launch: Launch) -> AsyncGenerator[Any, None]:
    try:
        yield None
        while True:
            await launch.arrival()
            response = launch.next()
            if response is None:
                return
            yield response
    finally:
        launch.cancel()
