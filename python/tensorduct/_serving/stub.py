"""Functions as models."""

import inspect
import numbers
import threading
from collections.abc import Callable, Mapping
from typing import Any

from .._base.errors import invalid
from .._base.settings import FOREVER, Path
from .._values.spec import Schema, Spec
from .functions import FunctionServer
from .policies import SequencePolicy

_MOST_SEQUENCES = 1 << 16


class Stub:
    """A function that `model` has declared. Calling it still calls the function."""

    def __init__(self, function: Callable[..., Any], schema: Schema, sequences: SequencePolicy) -> None:
        self._function = function
        self._sequences = sequences
        self._schema = schema
        signature = inspect.signature(function)
        self._takes_call = "call" in signature.parameters and "call" not in schema.inputs
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise invalid(f"model {schema.name!r} must be a plain function or a generator, not an async one")
        required = [name for name, spec in schema.inputs.items() if not spec.optional]
        for names in (list(schema.inputs), required):
            try:
                signature.bind(**dict.fromkeys([*names, *["call"] * self._takes_call]))
            except TypeError as error:
                raise invalid(
                    f"model {schema.name!r} cannot take the inputs {sorted(names)} by name: {error}"
                ) from None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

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
        FunctionServer(self._schema, self._function, self._takes_call, self._sequences).serve(socket, budget, stop)


def model(
    *,
    inputs: Mapping[str, Any],
    outputs: Mapping[str, Any],
    name: str | None = None,
    max_sequences: int = 0,
    max_idle: float = 60.0,
) -> Callable[[Callable[..., Any]], Stub]:
    """Declares a function as a model, named after it by default.

    `inputs` and `outputs` map names to a `Spec`, or to a bare datatype for any shape. The function
    takes the inputs by name, as NumPy arrays, and a `Call` if it has a parameter `call`. It returns a
    dict of outputs, or the only one. A generator is a decoupled model, which yields each response.

    With `max_sequences`, the calls of each sequence run in one instance, in order, and share
    `call.sequence.state`. An instance has at most that many live sequences, and a sequence expires after
    `max_idle` seconds with no call.
    """
    if not isinstance(max_sequences, numbers.Integral) or not 0 <= int(max_sequences) <= _MOST_SEQUENCES:
        raise invalid(f"max_sequences must be an integer from 0 to {_MOST_SEQUENCES}, not {max_sequences!r}")
    if not isinstance(max_idle, numbers.Real) or not float(max_idle) > 0:
        raise invalid(f"max_idle must be a positive number of seconds, not {max_idle!r}")
    idle_ns = max(int(min(float(max_idle) * 1e9, FOREVER)), 1)
    sequences = SequencePolicy(int(max_sequences), idle_ns) if max_sequences else SequencePolicy()

    def specs(declared: Mapping[str, Any]) -> dict[str, Spec]:
        return {key: spec if isinstance(spec, Spec) else Spec(spec) for key, spec in declared.items()}

    def declare(function: Callable[..., Any]) -> Stub:
        return Stub(
            function,
            Schema(name or function.__name__, specs(inputs), specs(outputs), inspect.isgeneratorfunction(function)),
            sequences,
        )

    return declare
