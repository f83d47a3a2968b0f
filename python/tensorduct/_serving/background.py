"""Serving on a thread, for a program or a notebook that goes on with other work."""

import atexit
import os
import threading
import time
from collections.abc import Callable

from .._base.errors import Code, Error, log

_STOP_SECONDS = 7.0  # of which calls in flight get 5
_HANDOVER_SECONDS = 2.0

_lock = threading.Lock()
_by_place: dict[tuple[int, bytes, str], "Serving"] = {}  # by process, socket and name


class Serving:
    """An instance that `Stub.start` has started. It goes on, even if nothing refers to it, until it is stopped."""

    def __init__(self, name: str, serve: Callable[[threading.Event], None], close: Callable[[], None]) -> None:
        self._name = name
        self._stop = threading.Event()
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._run, args=[serve, close], name=f"tensorduct {name}", daemon=True)
        self._thread.start()
        atexit.register(self._end)

    def _run(self, serve: Callable[[threading.Event], None], close: Callable[[], None]) -> None:
        try:
            self._serve(serve)
        finally:
            close()

    def _serve(self, serve: Callable[[threading.Event], None]) -> None:
        began = time.monotonic()
        while not self._stop.is_set():
            try:
                return serve(self._stop)
            except Exception as error:
                # The daemon may not have heard yet that an instance with other tensors has been stopped.
                is_taken = isinstance(error, Error) and error._code == Code.ALREADY_EXISTS
                if not is_taken or time.monotonic() - began > _HANDOVER_SECONDS:
                    log.error("model %r has stopped: %s", self._name, error)
                    self._failure = error
                    return
            self._stop.wait(0.05)

    @property
    def running(self) -> bool:
        """It is false once the instance has been stopped or replaced, or has failed."""
        return self._thread.is_alive() and not self._stop.is_set()

    def _end(self) -> None:
        atexit.unregister(self._end)
        self._stop.set()
        if self._thread is not threading.current_thread():
            self._thread.join(_STOP_SECONDS)

    def stop(self) -> None:
        """Takes no more calls, and gives calls in flight 5 seconds. It raises any failure that ended the instance."""
        self._end()
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    def __enter__(self) -> "Serving":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def replace(socket: bytes, name: str, start: Callable[[], Serving]) -> Serving:
    """Stops what this process last started under a name, and only then starts the successor."""
    place = os.getpid(), socket, name
    with _lock:
        previous = _by_place.pop(place, None)
    if previous is not None:
        previous._end()
    serving = start()
    with _lock:
        rival, _by_place[place] = _by_place.get(place), serving
    if rival is not None:  # which another thread has started meanwhile
        rival._end()
    return serving
