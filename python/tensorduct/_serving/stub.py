"""Functions and classes as models."""

import contextlib
import copy
import functools
import inspect
import numbers
import os
import threading
from collections.abc import Callable, Mapping
from typing import Any

from .._base import settings
from .._base.errors import invalid
from .._base.settings import Path
from .._values.spec import Schema, Spec, show_shape
from . import background
from .background import Serving
from .functions import Declared, FunctionServer
from .policies import QueuePolicy, SequencePolicy

_MOST_SEQUENCES = _MOST_ROWS = 1 << 16
_MOST_CONCURRENT_CALLS = 1024
_USUAL_CONCURRENT_CALLS = 64


class Stub:
    """A function or a class that `model` has declared. Calling it still calls the function, or makes an object."""

    def __init__(self, function: Callable[..., Any], declared: Declared) -> None:
        """Use `model`."""
        self._function = function
        self._declared = declared
        self._arguments: tuple[tuple[Any, ...], dict[str, Any]] = (), {}  # for a class

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        """A declared class's name means the Stub, so the class's constants and static methods are reached here."""
        if name.startswith("__") or not inspect.isclass(vars(self).get("_function")):
            raise AttributeError(f"'Stub' object has no attribute {name!r}")
        return getattr(self._function, name)

    def __mro_entries__(self, _: object) -> tuple[Any, ...]:
        """A class that names a declared class as its base derives from that class."""
        return (self._function,)

    def bind(self, *args: Any, **kwargs: Any) -> "Stub":
        """Returns the same model of a class, whose instances each make their object with these arguments."""
        name = self._declared.schema.name
        if not inspect.isclass(self._function):
            raise invalid(f"model {name!r} is not a class, so there is no __init__ to take arguments")
        try:
            inspect.signature(self._function).bind(*args, **kwargs)
        except TypeError as error:
            raise invalid(f"the __init__ of model {name!r} cannot take these arguments: {error}") from None
        bound = copy.copy(self)
        bound._arguments = args, kwargs
        return bound

    def _build(self) -> Any:
        args, kwargs = self._arguments
        return self._function(*args, **kwargs) if inspect.isclass(self._function) else self._function

    def serve(
        self,
        *,
        socket: Path = None,
        budget: int | str | None = None,
        stop: threading.Event | None = None,
    ) -> None:
        """Runs one instance of the model on this thread.

        It waits for the daemon if that is not up, and registers again if it restarts. It returns once
        `stop` is set or, on the main thread, after SIGTERM; calls in flight get 5 seconds to finish.
        `budget` limits the shared memory that outputs take, in bytes or as a size such as "512MiB".
        """
        with contextlib.closing(FunctionServer(self._declared, self._build)) as server:
            server.serve(socket, budget, stop)

    def start(self, *, socket: Path = None, budget: int | str | None = None) -> Serving:
        """Runs one instance of the model in the background, as `serve` would, until the result is stopped.

        It first stops any instance that this process has started with the same name and socket.
        """
        path, name = settings.socket_path(socket), self._declared.schema.name
        settings.budget_bytes(budget)  # so that a wrong budget is raised here

        def start() -> Serving:
            server = FunctionServer(self._declared, self._build)
            return Serving(name, functools.partial(server.serve, os.fsdecode(path), budget), server.close)

        return background.replace(path, name, start)


def model(
    *,
    inputs: Mapping[str, Any],
    outputs: Mapping[str, Any],
    name: str | None = None,
    max_batch: int = 0,
    max_delay: float = 0.0,
    max_concurrency: int | None = None,
    max_sequences: int = 0,
    max_idle: float = 60.0,
) -> Callable[[Callable[..., Any]], Stub]:
    """Declares a function or a class as a model, named after it by default.

    `inputs` and `outputs` map names to a `Spec`, or to a bare datatype for any shape. The function
    takes the inputs by name, as NumPy arrays, and a `Call` if it has a parameter `call`. It returns a
    dict of outputs, or the only one. A generator is a decoupled model, which yields each response.
    Of a class, each instance of the model makes one object, whose `__call__` is the function.

    With `max_batch`, the first dimension of every tensor counts rows, and the function gets the rows of several
    calls at once, up to that many. A call waits for up to `max_delay` seconds for a fuller batch.

    An instance runs up to `max_concurrency` calls of an `async def` at once, by default 64, on one event loop.

    With `max_sequences`, the calls of each sequence run in one instance, in order, and share
    `call.sequence.state`. An instance has at most that many live sequences, and a sequence expires after
    `max_idle` seconds with no call.
    """
    queue = _batching(max_batch, max_delay)._replace(sequences=_sequences(max_sequences, max_idle))
    if max_concurrency is not None:
        _check_count("max_concurrency", max_concurrency, 1, _MOST_CONCURRENT_CALLS)

    def specs(declared: Mapping[str, Any]) -> dict[str, Spec]:
        return {key: spec if isinstance(spec, Spec) else Spec(spec) for key, spec in declared.items()}

    def declare(function: Callable[..., Any]) -> Stub:
        title = name or getattr(function, "__name__", type(function).__name__)
        code = _code_of(title, function)
        is_async = inspect.iscoroutinefunction(code) or inspect.isasyncgenfunction(code)
        is_generator = inspect.isgeneratorfunction(code) or inspect.isasyncgenfunction(code)
        schema = Schema(title, specs(inputs), specs(outputs), is_generator)
        if max_concurrency is not None and not is_async:
            raise invalid(f"max_concurrency is for an async def; to run more calls of {title!r}, start more instances")
        if queue.batches:
            _check_batched(schema)
        concurrency = int(max_concurrency or _USUAL_CONCURRENT_CALLS) if is_async else 0
        return Stub(function, Declared(schema, queue, _takes_call(schema, code), concurrency))

    return declare


def _check_count(name: str, value: object, least: int, most: int) -> None:
    if not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        raise invalid(f"{name} must be an integer from {least} to {most}, not {value!r}")


def _batching(max_batch: int, max_delay: float) -> QueuePolicy:
    _check_count("max_batch", max_batch, 0, _MOST_ROWS)
    if not isinstance(max_delay, numbers.Real) or not float(max_delay) >= 0:
        raise invalid(f"max_delay must be a number of seconds that is not negative, not {max_delay!r}")
    if max_delay and not max_batch:
        raise invalid("max_delay is the wait for a fuller batch, so it needs max_batch")
    return QueuePolicy(int(max_batch), bool(max_batch), settings.wait_ns(max_delay))


def _sequences(max_sequences: int, max_idle: float) -> SequencePolicy:
    _check_count("max_sequences", max_sequences, 0, _MOST_SEQUENCES)
    if not isinstance(max_idle, numbers.Real) or not float(max_idle) > 0:
        raise invalid(f"max_idle must be a positive number of seconds, not {max_idle!r}")
    idle_ns = max(settings.wait_ns(max_idle), 1)
    return SequencePolicy(int(max_sequences), idle_ns) if max_sequences else SequencePolicy()


def _code_of(name: str, function: Any) -> Callable[..., Any]:
    """Returns a function of the same kind and with the same parameters as what a call will run."""
    if inspect.isclass(function):
        if not any("__call__" in vars(base) for base in function.__mro__):
            raise invalid(f"model {name!r} is a class, so it needs a method __call__")
        is_unbound = inspect.isfunction(inspect.getattr_static(function, "__call__"))
        method: Callable[..., Any] = function.__call__
        return functools.partial(method, None) if is_unbound else method
    is_object = inspect.isfunction(inspect.getattr_static(type(function), "__call__", None))
    code: Callable[..., Any] = function.__call__ if is_object and not hasattr(function, "__wrapped__") else function
    return code


def _takes_call(schema: Schema, code: Callable[..., Any]) -> bool:
    """Also checks that the function can take the inputs."""
    signature = inspect.signature(code)
    takes_call = "call" in signature.parameters and "call" not in schema.inputs
    required = [name for name, spec in schema.inputs.items() if not spec.optional]
    for names in (list(schema.inputs), required):
        try:
            signature.bind(**dict.fromkeys([*names, *["call"] * takes_call]))
        except TypeError as error:
            raise invalid(f"model {schema.name!r} cannot take the inputs {sorted(names)} by name: {error}") from None
    return takes_call


def _check_batched(schema: Schema) -> None:
    if schema.decoupled:
        raise invalid(f"model {schema.name!r} is a generator, whose calls cannot share a batch")
    for name, spec in [*schema.inputs.items(), *schema.outputs.items()]:
        if spec.shape is not None and spec.shape[:1] != (-1,):
            raise invalid(
                f"model {schema.name!r} has max_batch, so the shape of {name!r} must start with -1 for the rows, "
                f"and not be {show_shape(spec.shape)}"
            )
