"""Calling models."""

import contextlib
import time
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Generator, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from .. import _core
from .._base import settings
from .._base.errors import Code, Error
from .._base.settings import WAIT_SECONDS, Param, Path
from .._core import Pending
from .._values.arrays import kind_for
from .._values.datatypes import Array
from .._values.spec import Spec, specs_from
from .futures import future_of
from .loops import arrival
from .response import Response

if TYPE_CHECKING:
    from concurrent.futures import Future


class _Address(NamedTuple):
    """All that another process needs to open the same handle."""

    name: str
    socket: bytes
    budget_bytes: int
    wait_ns: int
    error_responses: bool


def _address_of(name: str, socket: Path, budget: int | str | None, wait: float | None, responses: bool) -> _Address:
    return _Address(
        name, settings.socket_path(socket), settings.budget_bytes(budget), settings.wait_ns(wait), responses
    )


def connect(
    name: str,
    *,
    socket: Path = None,
    budget: int | str | None = None,
    wait: float | None = WAIT_SECONDS,
    error_responses: bool = False,
) -> "Model":
    """Returns a handle on a model, once the daemon and an instance of the model are up.

    `wait` is how many seconds to wait for those, here and in calls with no timeout, or for room in the
    budget; None has no limit. `budget` limits the shared memory that inputs take, in bytes or as a size
    such as "512MiB". With `error_responses`, a Triton model's error that does not end its stream comes as a
    response, in `Response.error`.
    """
    return _open(_address_of(name, socket, budget, wait, error_responses))


def _open(address: _Address) -> "Model":
    model = Model(address)
    try:
        model._handle.await_link(None).next()
    except BaseException:
        model.close()
        raise
    return model


async def aconnect(
    name: str,
    *,
    socket: Path = None,
    budget: int | str | None = None,
    wait: float | None = WAIT_SECONDS,
    error_responses: bool = False,
) -> "Model":
    """`connect` for asyncio."""
    model = Model(_address_of(name, socket, budget, wait, error_responses))
    try:
        await _next(model._handle.await_link(None))
    except BaseException:
        model.close()
        raise
    return model


class Model:
    """A handle on all instances of one model, which follows them as they come and go.

    Any number of threads and event loops may use it, and so may a forked child. Pickling it gives a handle
    on the same model. It is closed when nothing refers to it. Its calls take these arguments:

    - `inputs` maps names to arrays, DLPack producers or plain Python values. An array in shared
      memory, from `empty` or from a response, goes by reference, except in a stream that does not donate it.
      Any other input is copied once.
    - `outputs` names the requested outputs. None means all.
    - `params` and `id` reach the model.
    - `timeout`, in seconds, covers the whole call. The model sees the deadline.
    - `donate` gives the model the inputs that are in shared memory, to write to or keep with no copy.
      Do not use them afterwards.
    """

    def __init__(self, address: _Address) -> None:
        """Use `connect`."""
        self._address = address
        self._handle = _core.open_handle(*address)

    def __reduce__(self) -> tuple[Any, ...]:
        return _open, (self._address,)

    @property
    def inputs(self) -> dict[str, Spec]:
        """What the model declared when it was last linked."""
        return specs_from(self._handle.inputs())

    @property
    def outputs(self) -> dict[str, Spec]:
        return specs_from(self._handle.outputs())

    @property
    def decoupled(self) -> bool:
        return self._handle.decoupled()

    def empty(self, shape: int | Sequence[int], dtype: Any) -> Array:
        """Returns an array in shared memory to fill in, which may hold old bytes. At the budget, it waits for room."""
        made: Any = self._handle.empty(shape, dtype)
        return _shaped(made.next(), shape, dtype) if type(made) is Pending else made

    async def aempty(self, shape: int | Sequence[int], dtype: Any) -> Array:
        """`empty` for asyncio. While it waits for room, the tasks that hold the memory can run."""
        made: Any = self._handle.empty(shape, dtype)
        return _shaped(await _next(made), shape, dtype) if type(made) is Pending else made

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
        response: Response | Literal[False] | None = self._handle.call(inputs, outputs, params, id, timeout, donate)
        while response is False:  # Python's own values take their datatypes from what the next instance declares
            start = time.monotonic()
            self._handle.await_link(timeout).next()
            timeout = _left_of(timeout, start)
            response = self._handle.call(inputs, outputs, params, id, timeout, donate)
        if response is None:
            raise self._no_response()
        return response

    def submit(
        self,
        inputs: Mapping[str, Any],
        outputs: Collection[str] | None = None,
        *,
        params: Mapping[str, Param] | None = None,
        id: str = "",
        timeout: float | None = None,
        donate: bool = False,
    ) -> "Future[Response]":
        """Starts a call to an ordinary model, and returns a `concurrent.futures.Future` at once.

        The future has any failure, and cancelling the future cancels the call. Inputs are sent as in `stream`.
        """
        return future_of(self._start(inputs, outputs, params, id, timeout, donate, True, None), self._no_response)

    def stream(
        self,
        inputs: Mapping[str, Any],
        outputs: Collection[str] | None = None,
        *,
        params: Mapping[str, Param] | None = None,
        id: str = "",
        timeout: float | None = None,
        donate: bool = False,
        window: int | None = None,
    ) -> Iterator[Response]:
        """Starts a call to a model of either kind, and returns an iterator of its responses.

        The iterator raises any failure. Closing or dropping the iterator cancels the call. `window` is how many
        responses the model may send before they are read, 16 by default.
        """
        responses = _responses(self._start(inputs, outputs, params, id, timeout, donate, False, window), self)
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
        handle = self._handle
        if not handle.linked():
            start = time.monotonic()
            await _next(handle.await_link(timeout))
            timeout = _left_of(timeout, start)
        response = await _next(handle.submit(inputs, outputs, params, id, timeout, donate, _core.UNCHANGED, True))
        if response is None:
            raise self._no_response()
        return response

    def astream(
        self,
        inputs: Mapping[str, Any],
        outputs: Collection[str] | None = None,
        *,
        params: Mapping[str, Param] | None = None,
        id: str = "",
        timeout: float | None = None,
        donate: bool = False,
        window: int | None = None,
    ) -> AsyncIterator[Response]:
        """`stream` for asyncio."""
        responses = _aresponses(self._start(inputs, outputs, params, id, timeout, donate, False, window), self)
        with contextlib.suppress(StopIteration):
            responses.asend(None).send(None)
        return responses

    def close(self) -> None:
        """Fails the calls in flight, and frees the links. Arrays stay valid."""
        self._handle.close()

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> "Model":
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def _no_response(self) -> Error:
        return Error(Code.INTERNAL, f"model {self._address.name!r} ended the call with no response")

    def _start(
        self,
        inputs: Mapping[str, Any],
        outputs: Collection[str] | None,
        params: Mapping[str, Param] | None,
        ident: str,
        timeout: float | None,
        donate: bool,
        single: bool,
        window: int | None,
    ) -> Pending | Exception:
        # The caller goes on while the model reads, so it can write to any input that it has not donated.
        promise = _core.NOT_BY_SENDER if donate else _core.MAY_CHANGE
        try:
            return self._handle.submit(inputs, outputs, params, ident, timeout, donate, promise, single, window)
        except Exception as error:
            return error._bare() if isinstance(error, Error) else error


def _left_of(timeout: float | None, start: float) -> float | None:
    return None if timeout is None else timeout - (time.monotonic() - start)


def _shaped(reserved: Any, shape: int | Sequence[int], datatype: Any) -> Array:
    array_class, dtype = kind_for(datatype)
    memory: Array = reserved["memory"]
    return np.ndarray.__new__(array_class, shape, dtype, memory)


async def _next(pending: Pending) -> Response | None:
    """Any exception cancels the call, which a kept traceback would otherwise keep running."""
    try:
        await arrival(pending)
    except BaseException:
        pending.cancel()
        raise
    response: Response | None = pending.next()
    return response


# Each generator is taken past its first, empty yield at once: one that has not started runs no `finally`.
# It holds its `Model`, since a spawned model's instances last only as long as that does.


def _responses(call: Pending | Exception, _owner: Model) -> Generator[Any, None, None]:
    if isinstance(call, Exception):
        yield None
        raise call
    try:
        yield None
        yield from iter(call.next, None)
    finally:
        call.cancel()


async def _aresponses(call: Pending | Exception, _owner: Model) -> AsyncGenerator[Any, None]:
    if isinstance(call, Exception):
        yield None
        raise call
    try:
        yield None
        while True:
            response = await _next(call)
            if response is None:
                return
            yield response
    finally:
        call.cancel()
