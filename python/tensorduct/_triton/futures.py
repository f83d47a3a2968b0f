"""What `async_exec` returns: a running future, which `asyncio.create_task` takes as if it were a coroutine."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

_Result = TypeVar("_Result")


class _Execution(asyncio.Task[Any]):
    """A task that a model has from `async_exec`."""


class _TaskFactory:
    """Lets `create_task` take an execution. No object could do that alone: `asyncio.wait` refuses any coroutine."""

    def __init__(self, previous: Any) -> None:
        self._previous = previous

    def __call__(self, loop: asyncio.AbstractEventLoop, work: Any, /, **options: Any) -> Any:
        if isinstance(work, _Execution):
            if options.get("name") is not None:
                work.set_name(options["name"])
            return work
        if self._previous is not None:
            return self._previous(loop, work, **options)
        return asyncio.Task(work, loop=loop, **options)


def start(work: Coroutine[Any, Any, _Result], cancel: Callable[[], None]) -> Awaitable[_Result]:
    """Returns a task of the running loop. With no loop it returns the coroutine, for `asyncio.run`."""
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        return work
    factory = loop.get_task_factory()
    if not isinstance(factory, _TaskFactory):
        loop.set_task_factory(_TaskFactory(factory))

    def on_done(task: "asyncio.Task[Any]") -> None:
        if task.cancelled():  # perhaps before its first step, when the coroutine cannot act on it
            cancel()

    execution = _Execution(work, loop=loop)
    execution.add_done_callback(on_done)
    return execution
