"""Runs the server of a Python peer, as bench/external.go asks."""

import contextlib
import multiprocessing
import os
import struct
import threading
from collections.abc import Callable, Iterator

CONTEXT = multiprocessing.get_context("fork")
STOP = 0  # the stamp of an untimed call, after which a server leaves its loop


@contextlib.contextmanager
def server(serve: Callable[[], None]) -> Iterator[None]:
    """The body must make serve return. If either process fails, the other ends too."""

    def outlive_no_caller() -> None:
        caller = multiprocessing.parent_process()
        assert caller
        caller.join()
        os._exit(1)

    def outlive_no_failure() -> None:
        process.join()
        if process.exitcode:
            os._exit(1)

    def run() -> None:
        threading.Thread(target=outlive_no_caller, daemon=True).start()
        serve()

    process = CONTEXT.Process(target=run, daemon=True)
    process.start()
    watcher = threading.Thread(target=outlive_no_failure, daemon=True)
    watcher.start()
    os.write(3, struct.pack("q", process.pid))
    yield
    watcher.join()
