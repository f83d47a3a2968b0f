"""Foresees which of a model's allocations will be outputs, and has those made in the caller's heap.

The caller can reach all of that heap, so an allocation goes there only if, in the calls before,
the one with its number and size was sent whole to the same caller, and was not kept. A
wrong guess could still show it what the model has from other callers, so there must be none,
unless the user has said that this is acceptable.
"""

import os
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _core
from .messages import InferenceResponse
from .tensors import Tensor

_BUDGET_PARTS = 4  # with more than one of them in use, outputs are copied
_MOST_HABITS = 1024
_SETTINGS_AT_IMPORT = {name: os.environ.get(name) for name in ("TENSORDUCT_ALLOCATOR", "TENSORDUCT_NATIVE")}
_Allocation = tuple[int, int]  # its number and size
_Owners = dict[_Allocation, weakref.ref[Any]]  # the arrays that a response was made of


def is_allowed() -> bool:
    """A model may have changed its environment, or cleared it."""
    return all(os.environ.get(name, setting) != "off" for name, setting in _SETTINGS_AT_IMPORT.items())


@dataclass
class _Habit:
    outputs: frozenset[_Allocation] = frozenset()
    streak: int = 0  # calls in a row that had them
    patience: int = 2  # the streak that earns offers, which each wrong one doubles
    active: bool = True  # the last call had a large output


class Placement:
    def __init__(self) -> None:
        self._for_all = os.environ.get("TENSORDUCT_ALLOCATOR") == "all"
        self._habits: dict[int, _Habit] = {}  # by caller, oldest first
        self._last: tuple[_Habit, _Owners] | None = None

    def watch(self, job: _core.Job) -> None:
        self._habits.setdefault(job.caller(), _Habit()).active = True
        if len(self._habits) > _MOST_HABITS:
            del self._habits[next(iter(self._habits))]

    def execute(self, execute: Callable[[Any], Any], requests: list[Any], job: _core.Job) -> Any:
        """Runs a batch of one call. In its response, an output that took an offer is a view of the block."""
        habit = self._habits.get(job.caller())
        if habit is None or not habit.active:
            return execute(requests)
        budget_bytes, used_bytes, callers_ever = job.usage()
        if callers_ever > 1 and not self._for_all:
            return execute(requests)
        offers: list[_core.Offer] = []
        owners: _Owners = {}
        self._last = habit, owners
        try:
            has_room = _BUDGET_PARTS * (used_bytes + sum(size for _, size in habit.outputs)) <= budget_bytes
            if habit.streak >= habit.patience and has_room:
                offers += filter(None, (_core.offer(job, turn, size) for turn, size in habit.outputs))
            # The model's own response is gone after this line, so an array that still lives is kept.
            return _claim(_core.run_watched(execute, requests), job, budget_bytes, offers, owners)
        finally:
            guesses = [offer.settle() for offer in offers]
            if not all(guesses):
                habit.streak, habit.patience = 0, 2 * habit.patience

    def learn(self) -> None:
        """Call it once a batch's responses have been dropped."""
        if self._last is not None:
            (habit, owners), self._last = self._last, None
            outputs = frozenset(allocation for allocation, owner in owners.items() if owner() is None)
            habit.streak = habit.streak + 1 if outputs == habit.outputs else 1
            habit.outputs, habit.active = outputs, bool(owners)


def _claim(responses: Any, job: _core.Job, budget_bytes: int, offers: list[_core.Offer], owners: _Owners) -> Any:
    response = responses[0] if isinstance(responses, list) and len(responses) == 1 else None
    if not isinstance(response, InferenceResponse) or response._error is not None:
        return responses
    tensors = {tensor._name: tensor for tensor in response._tensors if job.wants(tensor._name)}
    # Copying the others must not have to wait for a claimed block.
    if _BUDGET_PARTS * sum(tensor._array.nbytes for tensor in tensors.values()) > budget_bytes:
        return responses
    for name, tensor in tensors.items():
        array = tensor._array
        is_plain = type(array) is np.ndarray and array.flags.c_contiguous and array.dtype.isnative
        turn = _core.allocation_turn(array) if is_plain and array.nbytes >= _core.OFFER_BYTES else -1
        if turn < 0:
            continue
        owners[turn, array.nbytes] = weakref.ref(array.base if isinstance(array.base, np.ndarray) else array)
        for offer in offers:
            shared = offer.claim(array)
            if shared is not None:
                tensors[name] = Tensor._wrap(name, shared)
    placed = InferenceResponse(list(tensors.values()))
    placed._params = response._params
    return [placed]
