"""The C library as Python objects, from ../native. core/include/tensorduct.h has the rules of each call.

Any of these may raise a `tensorduct.Error`. A wait releases the GIL, and ends if a signal's handler raises.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias, TypeVar, final

from numpy import dtype
from numpy.typing import NDArray

_Argument = TypeVar("_Argument")
_Result = TypeVar("_Result")
_Array: TypeAlias = NDArray[Any]
_Kind: TypeAlias = tuple[type[_Array], dtype[Any]]
_Params: TypeAlias = Mapping[str, bool | int | float | str]
_Spec: TypeAlias = tuple[str, int, tuple[int, ...] | None, bool]  # name, datatype, shape, optional

# The values of td_promise.
MAY_CHANGE: int
NOT_BY_SENDER: int
UNCHANGED: int

def configure(
    error: type[BaseException],
    response: Callable[[], dict[str, _Array]],
    convert: Callable[[str, Any, int], tuple[_Array, int, bytes | None]],
    kind_for: Callable[[Any], _Kind],
    bfloat16: Callable[[], _Kind],
    start_sweeper: Callable[[], None],
) -> None:
    """Passes in the parts that are written in Python. It comes before any other use."""

def is_dense(value: object, /) -> bool:
    """Reports whether a value is a C-contiguous array of NumPy's own class, with numbers that can be sent."""

def parse_size(text: str, /) -> int: ...
def await_shortage() -> None: ...
def held_bytes() -> int: ...

@final
class View:
    """The base of arrays in the library's memory."""

# Calling.

def open_handle(name: str, socket: bytes, budget_bytes: int, wait_ns: int, error_responses: bool) -> Handle:
    """Returns at once. An empty socket, and a budget of 0, are the defaults."""

@final
class Handle:
    """It is closed when nothing refers to it."""

    def call(
        self,
        inputs: Mapping[str, Any],
        outputs: Collection[str] | None,
        params: _Params | None,
        id: str,
        timeout: float | None,
        donate: bool,
        /,
    ) -> Any:
        """Returns an ordinary model's response, or None if the model has sent none.

        It returns False, having done nothing, if the handle has no link.
        """

    def submit(
        self,
        inputs: Mapping[str, Any],
        outputs: Collection[str] | None,
        params: _Params | None,
        id: str,
        timeout: float | None,
        donate: bool,
        promises: int | Mapping[str, int],
        single: bool,
        window: int | None = None,
        /,
    ) -> Pending:
        """Never waits. `promises` is one for all inputs, or one other than UNCHANGED for each name.

        Calls that do not promise UNCHANGED are sent in their order.
        """

    def await_link(self, timeout: float | None, /) -> Pending:
        """The call ends, with no response, once the handle has a link."""

    def empty(self, shape: Any, dtype: Any, /) -> _Array | Pending:
        """Never waits. At the budget it returns a call, whose response has the bytes as its array "memory"."""

    def inputs(self) -> list[_Spec]: ...
    def outputs(self) -> list[_Spec]: ...
    def decoupled(self) -> bool: ...
    def linked(self) -> bool: ...
    def copies_kept_inputs(self) -> bool: ...
    def close(self) -> None: ...

@final
class Pending:
    """A call. It is cancelled when nothing refers to it."""

    def next(self) -> Any:
        """Returns the next response, or None after the last. Any exception cancels the call."""

    def ready(self) -> bool:
        """Reports whether `next` need not wait. It may spin for a moment first."""

    def cancel(self) -> None: ...

def open_poller() -> Poller: ...

@final
class Poller:
    def fileno(self) -> int: ...
    def watch(self, watched: Pending | Publisher | Subscriber, tag: int, /) -> None: ...
    def collect(self) -> list[int]: ...

# Serving.

def open_server(
    declaration: tuple[str, tuple[_Spec, ...], tuple[_Spec, ...], bool],
    socket: bytes,
    budget_bytes: int,
    drain_ns: int,
    log: Callable[[str], object],
    queue: tuple[Any, ...] | None = None,
    lenient_outputs: bool = False,
    read_only_inputs: bool = False,
    streams_take_turns: bool = False,
) -> Server:
    """`queue` is a `QueuePolicy`. The threads that wait for jobs pass each notice to `log`."""

@final
class Server:
    def next(self) -> Job | int | None:
        """Returns a new job, or the serial of a job that has come back, or None once the stub has stopped."""

    def next_batch(self) -> list[Job | int]:
        """Returns no jobs once the stub has stopped."""

    def stop(self) -> None: ...
    def close(self) -> None: ...

@final
class Job:
    """It fails, unless it has ended, when nothing refers to it."""

    def take_inputs(self) -> dict[str, Any]: ...
    def answer(
        self,
        function: Callable[..., Any],
        arguments: dict[str, Any],
        as_outputs: Callable[[Any], dict[str, Any]],
        response_params: dict[str, Any],
        /,
    ) -> None:
        """Adds the inputs to `arguments`, calls a function with those by name, and sends its result as the reply.

        `as_outputs` is for a result that is no dict. `response_params` are read once the function has returned.
        """

    def wants(self, output: str, /) -> bool: ...
    def params(self) -> dict[str, bool | int | float | str]: ...
    def id(self) -> str: ...
    def deadline_ns(self) -> int: ...
    def serial(self) -> int: ...
    def caller(self) -> int: ...
    def sequence(self) -> tuple[int | str, bool, bool, int, int]:
        """Returns the id, start, end, seat and generation of td_sequence_info."""

    def usage(self) -> tuple[int, int, int]:
        """Returns the stub's budget, the bytes of it in use, and how many callers the stub has ever had."""

    def why_cancelled(self) -> Any:
        """Returns an error, or None."""

    def empty(self, shape: Any, dtype: Any, /) -> _Array: ...
    def prepare(self, outputs: dict[str, Any], /) -> Reply:
        """Drops, untouched, the outputs that are None or were not requested. A wrong output is INTERNAL."""

    def finish(self) -> None: ...
    def fail(self, code: int, message: bytes, /) -> None: ...
    def report(self, code: int, message: bytes, /) -> bool: ...
    def await_reader(self, backlog_bytes: int, /) -> None: ...
    def requeue(self) -> None: ...
    def reschedule(self) -> None: ...
    def set_aside(self) -> None: ...

@final
class Reply:
    def set_params(self, params: _Params, /) -> None: ...
    def send(self, final: bool, /) -> bool:
        """Returns False if that has failed, and with it the job. An output that Python still holds is copied."""

    def send_if_small(self) -> bool:
        """Sends a final reply, if no input or output is in shared memory, and so none need be dropped first."""

    def largest_copy(self) -> int:
        """Returns the size of the largest output that was in ordinary memory."""

# Topics. A method that takes `timeout_ns` returns False once that has passed, having changed nothing.

def open_publisher(topic: str, socket: bytes, budget_bytes: int, wait_ns: int, /) -> Publisher: ...
def open_subscriber(topic: str, socket: bytes, wait_ns: int, depth: int, drops: bool, /) -> Subscriber: ...

@final
class Publisher:
    def start(self, timeout_ns: int, /) -> bool: ...
    def subscribers(self) -> int: ...
    def empty(self, shape: Any, dtype: Any, timeout_ns: int, /) -> Any:
        """Returns an array."""

    def prepare(self, tensors: Mapping[str, Any], params: _Params | None, timeout_ns: int, /) -> Any:
        """Returns a `Draft`, which has copies of the values that are not in shared memory."""

    def close(self) -> None: ...

@final
class Draft:
    def send(self, timeout_ns: int, /) -> bool: ...

@final
class Subscriber:
    def start(self, timeout_ns: int, /) -> bool: ...
    def next(self, timeout_ns: int, /) -> Any:
        """Returns a response, or None once the subscriber is closed."""

    def missed(self) -> int: ...
    def close(self) -> None: ...

# The NumPy allocator. One thread uses it.

OFFER_BYTES: int
"""The least size of the allocations that are numbered, and can take an offer."""

def offer(job: Job, turn: int, size: int, /) -> Offer | None:
    """Offers shared memory to allocation number `turn` of the next run, if that has this size."""

def run_watched(function: Callable[[_Argument], _Result], argument: _Argument, /) -> _Result:
    """Calls a function with the allocator in place, unless the program has one of its own."""

def allocation_turn(array: _Array, /) -> int:
    """Returns the number of the latest run's allocation that an array fills, or -1."""

@final
class Offer:
    def claim(self, array: _Array, /) -> _Array | None:
        """If an array fills the offer, returns the same values as an array in shared memory, once only."""

    def settle(self) -> bool:
        """Moves any array out, and erases what was not claimed. Reports whether neither was needed."""
