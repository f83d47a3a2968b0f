"""Runs an `async def` model. All of the model's code runs on one event loop, which has a thread of its own.

Each call in progress also has a thread, which waits for the call's task. So to the C library, and to the rest of
this package, the model is an ordinary function with several workers.
"""

import asyncio
import contextlib
import queue
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

from .._base.errors import Code, Error
from .batches import Batch
from .functions import Declared

CALL_KEYWORD = "\0call"  # under which an AsyncModel gets its call; no input can have this name
_CHECK_SECONDS = 0.05  # between looks at whether a caller has cancelled
_CLOSE_SECONDS = 1.0
_END = object()


class AsyncModel:
    """An async def, as a plain function or generator that workers call."""

    def __init__(self, build: Callable[[], Callable[..., Any]], declared: Declared) -> None:
        self._declared = declared
        self._workers = _Workers(declared.concurrency)
        self._pause = _Pause()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run, name="model event loop", daemon=True)
        self._thread.start()

        async def build_on_loop(_: _Task) -> None:  # where an __init__ may create tasks and connections
            self._function = build()

        try:
            _Task(self._loop, self._pause, build_on_loop, lambda: False).next_result()
        except BaseException:
            self.close()
            raise

    def _run(self) -> None:
        loop = self._loop
        asyncio.set_event_loop(loop)
        try:
            loop.run_forever()
            self._workers.fail(Error(Code.INTERNAL, "the model has stopped its event loop"))  # unheard after `close`
        except BaseException as error:  # such as sys.exit in a task of the model's own
            self._workers.fail(error)
        tasks = asyncio.all_tasks(loop)
        for task in tasks:
            task.cancel()
        loop.run_until_complete(asyncio.gather(*tasks, return_exceptions=True))
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()

    def close(self) -> None:
        """Cancels the tasks that are left, and gives them a moment to end."""
        with contextlib.suppress(RuntimeError):  # the model has ended the loop
            self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join(_CLOSE_SECONDS)

    def run_workers(self, step: Callable[[], bool]) -> None:
        """Each worker repeats `step`, which takes a job and sends one response, for as long as that returns True."""

        def work() -> None:
            goes_on = True
            while goes_on:
                try:
                    goes_on = step()
                finally:
                    self._pause.end()

        self._workers.run(work)

    def __call__(self, /, **arguments: Any) -> Any:
        call = arguments.pop(CALL_KEYWORD)
        if self._declared.takes_call:
            arguments["call"] = call
            for single in call.calls if isinstance(call, Batch) else [call]:
                single._shares_loop = True
        started = self._function(**arguments)  # which runs none of the function's code yet
        arguments.clear()
        if self._declared.schema.decoupled:
            return self._responses(started, call.cancelled)

        async def work(_: _Task) -> Any:
            return await started

        with self._workers:
            return _Task(self._loop, self._pause, work, call.cancelled).next_result()

    def _responses(self, source: AsyncGenerator[Any, None], is_cancelled: Callable[[], bool]) -> "_Responses":
        """One task takes all of a generator's items, each when it is asked for."""

        async def work(task: _Task) -> Any:
            try:
                while True:
                    await task.hand_over([await anext(source)])
            except StopAsyncIteration:
                return _END
            finally:
                await source.aclose()

        return _Responses(source, _Task(self._loop, self._pause, work, is_cancelled), self._workers)


class _Pause:
    """Holds the loop while a worker sends a result, since another task could otherwise change the result's arrays."""

    def __init__(self) -> None:
        self._worker: int | None = None  # the thread that the loop is waiting for
        self._ends: queue.SimpleQueue[None] = queue.SimpleQueue()

    def begin(self, worker: int, wake_worker: Callable[[], None]) -> None:
        """The loop calls it, and it returns once that worker has called `end`."""
        self._worker = worker
        wake_worker()
        self._ends.get()

    def end(self) -> None:
        """It does nothing unless the loop is waiting for this thread."""
        if self._worker == threading.get_ident():
            self._worker = None
            self._ends.put(None)


class _Task:
    """A task of the loop, as a worker's thread sees it. A result travels in a list, which its receiver empties,
    because an array that anything else still refers to would be copied."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        pause: _Pause,
        work: Callable[["_Task"], Awaitable[Any]],
        is_cancelled: Callable[[], bool],
    ) -> None:
        self._loop = loop
        self._pause = pause
        self._worker = threading.get_ident()  # which waits for the next result
        self._is_cancelled = is_cancelled
        self._results: queue.SimpleQueue[list[Any] | BaseException] = queue.SimpleQueue()
        self._asked = asyncio.Event()
        loop.call_soon_threadsafe(self._start, work)

    def _start(self, work: Callable[["_Task"], Awaitable[Any]]) -> None:
        self._task = self._loop.create_task(self._report(work))

    async def _report(self, work: Callable[["_Task"], Awaitable[Any]]) -> None:
        try:
            self._deliver([await work(self)])
        except asyncio.CancelledError:
            self._results.put(Error(Code.CANCELLED, "the call's task was cancelled"))
        except BaseException as error:  # the worker raises it, even SystemExit
            self._results.put(error)

    def _deliver(self, result: list[Any]) -> None:
        if result[0] is None or result[0] is _END:
            self._results.put(result)
        else:
            self._pause.begin(self._worker, lambda: self._results.put(result))

    async def hand_over(self, result: list[Any]) -> None:
        self._deliver(result)
        await self._asked.wait()
        self._asked.clear()

    def ask(self) -> None:
        self._worker = threading.get_ident()
        self._loop.call_soon_threadsafe(self._asked.set)

    def cancel(self) -> None:
        if not self._loop.is_closed():
            # The second step lets a task that has just been created take its first step, and so report.
            self._loop.call_soon_threadsafe(self._loop.call_soon, lambda: self._task.cancel())

    def next_result(self) -> Any:
        wait: float | None = _CHECK_SECONDS
        while True:
            try:
                result = self._results.get(timeout=wait)
            except queue.Empty:
                if self._is_cancelled():
                    self.cancel()
                    wait = None
                continue
            if isinstance(result, BaseException):
                raise result
            return result.pop()


class _Responses:
    """An asynchronous generator, with the methods of a generator."""

    def __init__(self, source: AsyncGenerator[Any, None], task: _Task, workers: "_Workers") -> None:
        self.gi_yieldfrom = source  # as if this were a generator that delegates
        self._workers = workers
        self._task = task
        self._has_begun = False

    def __next__(self) -> Any:
        if self._has_begun:
            self._task.ask()
        self._has_begun = True
        with self._workers:
            item = self._task.next_result()
        if item is _END:
            raise StopIteration
        return item

    def close(self) -> None:
        self._task.cancel()


class _Workers:
    """Threads that each take calls. There is always one more than there are calls in progress, up to a limit."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._lock = threading.Lock()
        self._count = self._busy = 0
        self._ends: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def run(self, work: Callable[[], None]) -> None:
        """Returns once a worker has, and raises what ended the worker."""
        with self._lock:
            self._work, self._count = work, 0
            self._add()
        failure = self._ends.get()
        if failure is not None:
            raise failure

    def fail(self, error: BaseException) -> None:
        """Makes `run` raise an error."""
        self._ends.put(error)

    def _add(self) -> None:
        threading.Thread(target=self._serve, name="tensorduct worker", daemon=True).start()
        self._count += 1

    def _serve(self) -> None:
        try:
            self._work()
            self._ends.put(None)
        except BaseException as error:
            self._ends.put(error)

    def __enter__(self) -> None:
        """The block is a worker's wait for a task."""
        with self._lock:
            if self._busy + 1 == self._count < self._limit:
                self._add()
            self._busy += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._busy -= 1
