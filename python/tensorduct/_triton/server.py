"""Feeds a Triton model its batches."""

import time
from collections.abc import Callable
from typing import Any

from .._call import Call
from .._control import resolve_socket
from .._counters import BUSY_NS, RUNNING
from .._errors import Error
from .._regulator import Regulator
from .._server import Server
from .batching import BatchQueue, count_rows
from .declaration import Declaration
from .exchange import CallExchange, Exchange
from .executor import Executor


class TritonServer(Server):
    def __init__(self, config: dict[str, Any], declaration: Declaration, executor: Executor) -> None:
        self._declaration = declaration
        self._executor = executor
        self._batches = BatchQueue(config)
        super().__init__(declaration.schema, self._batches, resolve_socket(None), None, None)
        self._regulator = Regulator(self._endpoint, self._batches, max(declaration.max_batch_size, 1))
        self._batches.held = self._regulator.held
        if self._batches.watchful:
            with self._endpoint.lock:
                self._endpoint.unattended += 1
                self._endpoint.attend()

    def _chore(self) -> None:
        self._batches.expire()

    def _serve(self, ready: Callable[[], object], done: Callable[[], object], until: float | None) -> None:
        lock, counters = self._endpoint.lock, self._endpoint.counters.words
        busy = 0
        while not done():
            with lock:
                counters[BUSY_NS] += busy
                counters[RUNNING] = 0
                batch = self._next_batch(ready, done, until)
                counters[RUNNING] = len(batch)
            start = time.monotonic_ns()
            if batch:
                self._run(batch, start)
            busy = time.monotonic_ns() - start

    def _next_batch(self, ready: Callable[[], object], done: Callable[[], object], until: float | None) -> list[Call]:
        endpoint, queue = self._endpoint, self._batches
        self._regulator.await_calls(ready, until)
        if queue.watchful:
            queue.expire()
        if not queue:
            return []
        batch = queue.take(self._stopping)
        if isinstance(batch, list):
            return batch
        length = len(queue)
        endpoint.wait(lambda: len(queue) != length or done(), batch)
        return []

    def _run(self, batch: list[Call], start: int) -> None:
        rows = sum(map(count_rows, batch)) if self._declaration.max_batch_size else 0
        figures = start, len(batch), rows
        exchanges: list[Exchange] = []
        inputs = []
        for call in batch:
            exchange = CallExchange(call, self._declaration, figures)
            try:
                cause = call._extensions and call._why_cancelled()
                if cause:
                    raise Error(cause.code, cause.message)
                inputs.append(call._take_inputs())
                exchanges.append(exchange)
            except Error as error:
                exchange.deliver(Error(error.code, error.message), True)
        if exchanges:
            self._executor.execute(exchanges, inputs)
