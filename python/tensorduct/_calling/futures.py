"""Calls as futures. One thread waits for all of them."""

import itertools
import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from .. import _core
from .._base.errors import Code, Error, log
from .._base.imports import late
from .response import Response

if TYPE_CHECKING:
    from concurrent.futures import Future


class _Watched(NamedTuple):
    pending: _core.Pending
    future: "Future[Response]"
    no_response: Callable[[], Error]  # a method of the handle, which it keeps open


class _Collector:
    def __init__(self) -> None:
        self._poller = _core.open_poller()
        self._tags = itertools.count()
        self._watched: dict[int, _Watched] = {}
        threading.Thread(target=self._run, name="tensorduct futures", daemon=True).start()
        os.register_at_fork(after_in_child=self._fail_inherited)

    def watch(self, watched: _Watched) -> None:
        tag = next(self._tags)
        self._watched[tag] = watched
        watched.future.add_done_callback(lambda _: self._cancel(tag))
        try:
            self._poller.watch(watched.pending, tag)
        except BaseException:
            del self._watched[tag]
            raise

    def _cancel(self, tag: int) -> None:
        watched = self._watched.pop(tag, None)
        if watched is not None:  # so the future is done although its call is not
            watched.pending.cancel()
            watched.future.set_running_or_notify_cancel()

    def _fail_inherited(self) -> None:
        """The calls stay the parent's, and so do the futures' callbacks."""
        for watched in self._watched.values():
            # A new start also replaces the future's lock, which a thread of the parent may have held.
            type(watched.future).__init__(watched.future)
            failure = Error(Code.FAILED_PRECONDITION, "the call was made before this process was forked")
            watched.future.set_exception(failure)

    def _run(self) -> None:
        select = late("select")
        readable = select.poll()
        readable.register(self._poller.fileno(), select.POLLIN)
        while True:
            readable.poll()
            for tag in self._poller.collect():
                try:
                    self._settle(tag)
                except BaseException:  # a future passes on what is not an Exception, such as SystemExit
                    log.exception("a future's callback has failed")

    def _settle(self, tag: int) -> None:
        watched = self._watched.get(tag)
        if watched is None:
            return
        if not watched.pending.ready():
            self._poller.watch(watched.pending, tag)
            return
        if self._watched.pop(tag, None) is None or not watched.future.set_running_or_notify_cancel():
            return
        try:
            response = watched.pending.next()
        except Exception as error:
            watched.future.set_exception(error._bare() if isinstance(error, Error) else error)
            return
        if response is None:
            watched.future.set_exception(watched.no_response())
        else:
            watched.future.set_result(response)


_collectors: dict[int, _Collector] = {}  # by process, since a forked child lacks the thread
_starting: dict[int, threading.Lock] = {}


def future_of(call: _core.Pending | Exception, no_response: Callable[[], Error]) -> "Future[Response]":
    future: Future[Response] = late("concurrent.futures").Future()
    if isinstance(call, Exception):
        future.set_exception(call)
        return future
    process = os.getpid()
    with _starting.setdefault(process, threading.Lock()):
        if process not in _collectors:
            _collectors[process] = _Collector()
    _collectors[process].watch(_Watched(call, future, no_response))
    return future
