"""The states of an instance's live sequences."""

from typing import Any, NamedTuple

from .. import _core


class SequenceCall(NamedTuple):
    """A call's place in its sequence."""

    id: int | str
    start: bool
    end: bool
    """A sequence that expires has no call with this set."""
    state: dict[Any, Any]
    """What the sequence's calls share. It is empty at the start."""


class Seats:
    """The state of a sequence that has expired stays until its seat is next taken. One thread at a time uses a seat."""

    def __init__(self) -> None:
        self._states: dict[int, tuple[int, dict[Any, Any]]] = {}  # by seat, each with its generation

    def enter(self, job: _core.Job) -> tuple[int, SequenceCall]:
        """Returns a job's seat, and its place in its sequence. After the last call, only that holds the state."""
        ident, start, end, seat, generation = job.sequence()
        last_generation, state = self._states.pop(seat, (None, {}))
        if last_generation != generation:
            state = {}
        if not end:
            self._states[seat] = generation, state
        return seat, SequenceCall(ident, start, end, state)
