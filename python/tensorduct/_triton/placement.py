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

from .._allocator import LARGE, Allocator, Offer
from .._buffers import View
from .._call import Call
from .._counters import COPIED
from .._errors import Error
from .._peer import Peer
from .messages import InferenceResponse
from .tensors import Tensor

_BUDGET_PARTS = 4  # with more than one of them in use, outputs are copied
_Allocation = tuple[int, int]  # its number and size
_Owners = dict[_Allocation, weakref.ref[Any]]  # the arrays that a response was made of


@dataclass
class _Habit:
    outputs: frozenset[_Allocation] = frozenset()
    streak: int = 0  # calls in a row that had them
    patience: int = 2  # the streak that earns offers, which each wrong one doubles
    active: bool = True  # the last call had a large output


class Placement:
    def __init__(self, allocator: Allocator) -> None:
        self._allocator = allocator
        self._for_all = os.environ.get("TENSORDUCT_ALLOCATOR") == "all"
        self._habits: weakref.WeakKeyDictionary[Peer, _Habit] = weakref.WeakKeyDictionary()
        self._last: tuple[_Habit, _Owners] | None = None

    def watch(self, call: Call) -> None:
        self._habits.setdefault(call._peer, _Habit()).active = True

    def execute(self, execute: Callable[[Any], Any], requests: list[Any], call: Call) -> Any:
        """Runs a batch of one call. In its response, an output that took an offer is a view of the block."""
        habit = self._habits.get(call._peer)
        if habit is None or not habit.active or not (self._for_all or call._peer.endpoint.links_ever == 1):
            return execute(requests)
        offers: list[Offer] = []
        owners: _Owners = {}
        self._last = habit, owners
        try:
            if habit.streak >= habit.patience:
                self._offer(habit.outputs, call, offers)
            # The model's own response is gone after this line, so an array that still lives is kept.
            return self._claim(self._allocator.run(execute, requests), call, owners)
        finally:
            self._allocator.settle()
            if any(offer.moved or offer.taken != offer.claimed for offer in offers):
                habit.streak, habit.patience = 0, 2 * habit.patience
                with call._peer.endpoint.lock:
                    call._peer.endpoint.counters.words[COPIED] += sum(o.mapping.size for o in offers if o.moved)
            offers.clear()  # which an exception's traceback would hold

    def learn(self) -> None:
        """Call it once a batch's responses have been dropped."""
        if self._last is not None:
            (habit, owners), self._last = self._last, None
            outputs = frozenset(allocation for allocation, owner in owners.items() if owner() is None)
            habit.streak = habit.streak + 1 if outputs == habit.outputs else 1
            habit.outputs, habit.active = outputs, bool(owners)

    def _offer(self, outputs: frozenset[_Allocation], call: Call, offers: list[Offer]) -> None:
        memory = call._peer.endpoint.memory
        if _BUDGET_PARTS * (memory.budget.in_use + sum(size for _, size in outputs)) > memory.budget.limit:
            return
        for turn, size in outputs:
            try:
                offer = self._allocator.offer(turn, size, *memory.alloc(call._peer.heap, size, until=0.0))
            except Error:
                return
            if offer is not None:
                offers.append(offer)

    def _claim(self, responses: Any, call: Call, owners: _Owners) -> Any:
        response = responses[0] if isinstance(responses, list) and len(responses) == 1 else None
        if not isinstance(response, InferenceResponse) or response._error is not None:
            return responses
        tensors = {tensor._name: tensor for tensor in response._tensors if tensor._name in call._plan.outputs}
        # Copying the others must not have to wait for a claimed block.
        if _BUDGET_PARTS * sum(t._array.nbytes for t in tensors.values()) > call._peer.endpoint.memory.budget.limit:
            return responses
        for name, tensor in tensors.items():
            array = tensor._array
            if array.nbytes < LARGE or type(array) is not np.ndarray or not array.flags.c_contiguous:
                continue
            address = array.ctypes.data
            if not array.dtype.isnative or (turn := self._allocator.turn(address, array.nbytes)) < 0:
                continue
            owners[turn, array.nbytes] = weakref.ref(array.base if isinstance(array.base, np.ndarray) else array)
            if offer := self._allocator.claim(address, array.nbytes):
                view = View(offer.buffer, offer.offset, False)
                tensors[name] = Tensor._wrap(name, view.array(array.shape, array.dtype))
        placed = InferenceResponse(list(tensors.values()))
        placed._params = response._params
        return [placed]
