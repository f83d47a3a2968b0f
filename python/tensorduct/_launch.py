"""Calls that start when they are made, though their maker does not wait for them to be sent."""

import asyncio
import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from ._arrays import as_array, decode_strings, encode_strings
from ._caller import Caller, Request
from ._conn import Pending, Response
from ._errors import Code, Error, WouldBlock
from ._ownership import is_steady

RETRY_SECONDS = 0.002


class Launch:
    """A call that is waiting in line, then either sent or refused. Any thread may cancel it."""

    def __init__(self, request: Request, caller: Caller | None, connect: Callable[[], Caller] | None = None) -> None:
        """`connect` may block. It is for a call that has no caller yet, or whose caller has lost its links."""
        self._request = request
        self._caller = caller
        self._connect = connect
        self._outcome: Pending | Exception | None = None  # None while it is in line
        self._cancellation: Error | None = None
        self._line: Line | None = None

    @staticmethod
    def refused(error: Exception) -> "Launch":
        """Returns a call that could not even be described."""
        launch = Launch(Request({}, None, None, "", None, donate=False, single=False), None)
        launch._refuse(error)
        return launch

    def send_now(self) -> None:
        """Waits until the call is sent or refused."""
        try:
            self._send(block=True)
        except Error as error:
            self._refuse(error)

    def _send(self, block: bool) -> None:
        if self._connect is not None:
            self._caller, self._connect = self._connect(), None
        assert self._caller is not None
        self._outcome = self._caller.submit(self._request, block)
        self._request.inputs = {}
        if self._cancellation is not None:  # `cancel` also writes before it reads, so one of the two sees the other
            self._caller.cancel(self._outcome, self._cancellation)

    def _refuse(self, error: Exception) -> None:
        # An Error's traceback would hold the inputs.
        self._outcome = Error(error.code, error.message) if isinstance(error, Error) else error
        self._request.inputs = {}

    def _try(self) -> Error | None:
        """Sends or refuses the call, or else returns what is in its way."""
        try:
            if self._cancellation is not None:
                raise Error(self._cancellation.code, self._cancellation.message)
            if self._line is not None and self._overdue():
                raise Error(Code.DEADLINE_EXCEEDED, f"the call timed out: {self._line.obstacle}")
            self._send(block=False)
        except WouldBlock as blocked:
            return blocked.reason
        except Exception as error:
            self._refuse(error)
        return None

    def _overdue(self) -> bool:
        return self._request.until is not None and time.monotonic() >= self._request.until

    def _fix_inputs(self) -> None:
        """Copies the inputs that could change while the call is in line."""
        inputs = {}
        for name, value in self._request.inputs.items():
            try:
                inputs[name] = self._fixed(name, value)
            except Error as error:
                raise Error(error.code, f"tensor {name!r}: {error}") from None
        self._request.inputs = inputs

    def _fixed(self, name: str, value: Any) -> Any:
        if not isinstance(value, np.ndarray | np.generic):
            assert self._caller is not None
            value = as_array(value, self._caller.schema.inputs.find(name))
        if value.dtype.kind == "O":  # its elements may be bytearrays
            return decode_strings(encode_strings(value), value.shape)
        return value if isinstance(value, np.generic) or is_steady(value, self._request.promise(name)) else value.copy()

    def _sent(self) -> tuple[Caller, Pending] | None:
        """Returns None while the call is in line. Only the time that someone waits here counts against its patience."""
        outcome = self._outcome
        if isinstance(outcome, Pending):
            assert self._caller is not None
            return self._caller, outcome
        if outcome is not None:
            raise outcome
        if self._cancellation is not None:
            raise Error(self._cancellation.code, self._cancellation.message)
        assert self._line is not None
        if self._caller is not None:
            self._caller.check_patience(self._request, self._line.obstacle)
        elif self._overdue():
            raise Error(Code.DEADLINE_EXCEEDED, f"the call timed out: {self._line.obstacle}")
        return None

    def next(self) -> Response | None:
        """Returns the next response, or None after the last. Any exception cancels the call."""
        try:
            sent = self._sent()
            while sent is None:
                time.sleep(RETRY_SECONDS)
                sent = self._sent()
        except BaseException:
            self.cancel()
            raise
        caller, pending = sent
        return caller.next(pending, self._request)

    async def arrival(self, seconds: float | None = None) -> None:
        """Waits until `next` need not, or for that long after the call is sent. Cancelling it cancels the call."""
        try:
            sent = self._sent()
            while sent is None:
                await asyncio.sleep(RETRY_SECONDS)
                sent = self._sent()
        except Error as error:
            self._stop(Error(error.code, error.message))  # for `next` to raise
            return
        except BaseException:
            self.cancel()
            raise
        until = self._request.until
        if seconds is not None:
            until = min(time.monotonic() + seconds, until or float("inf"))
        await arrival(*sent, until)

    def cancel(self) -> None:
        """A finalizer may call it. Whoever waits for the call gets CANCELLED."""
        self._stop(Error(Code.CANCELLED, "the call was cancelled"))

    def _stop(self, reason: Error) -> None:
        self._cancellation = self._cancellation or reason
        outcome = self._outcome
        if isinstance(outcome, Pending) and outcome.conn is not None:
            assert self._caller is not None
            self._caller.cancel(outcome, self._cancellation)


class Line:
    """Sends calls to one model in the order in which they were made. While any waits, it has a thread."""

    def __init__(self) -> None:
        self.obstacle = Error(Code.UNAVAILABLE, "it has not been sent yet")  # of the first in line
        self._waiting: deque[Launch] = deque()
        self._lock = threading.Lock()

    def start(self, launch: Launch) -> None:
        """Never waits, and leaves any failure for whoever reads the responses."""
        closed = launch._caller is not None and launch._caller.endpoint.closed  # a forked child lacks the thread too
        if closed or (not self._waiting and launch._connect is None):
            obstacle = launch._try()
            if obstacle is None:
                return
            self.obstacle = obstacle
        try:
            launch._fix_inputs()
        except Exception as error:
            launch._refuse(error)
            return
        launch._line = self
        with self._lock:
            if not self._waiting:
                threading.Thread(target=self._run, name="tensorduct sender", daemon=True).start()
            self._waiting.append(launch)

    def _run(self) -> None:
        while True:
            with self._lock:
                first = self._waiting[0]
            obstacle = first._try()
            if obstacle is not None:
                self.obstacle = obstacle
                time.sleep(RETRY_SECONDS)
                continue
            with self._lock:
                self._waiting.popleft()
                if not self._waiting:
                    return


async def arrival(caller: Caller, pending: Pending, until: float | None) -> None:
    """Waits for a call's next response or its end, or until a monotonic time. Any exception cancels the call."""
    loop, arrived = asyncio.get_running_loop(), asyncio.Event()

    def wake() -> None:
        with contextlib.suppress(RuntimeError):  # the loop is closed
            loop.call_soon_threadsafe(arrived.set)

    with caller.watching(pending, wake) as ready:
        if not ready:
            timer = None if until is None else loop.call_later(until - time.monotonic(), arrived.set)
            try:
                await arrived.wait()
            finally:
                if timer is not None:
                    timer.cancel()
