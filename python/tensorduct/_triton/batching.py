"""An instance's queue: batch dimensions, queue limits and dynamic batching."""

import time
from collections import deque
from typing import Any

from .._call import Call
from .._errors import Code, Error, invalid


def count_rows(call: Call) -> int:
    return max(map(len, call._inputs.values()), default=1)


class BatchQueue(deque[Call]):
    """Refuses a call as it arrives, and hands out batches. The endpoint's lock guards it."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.held: list[Call] = []  # calls that wait aside for memory, to which the limits apply too
        self._max_size: int = config["max_batch_size"]
        batching = config.get("dynamic_batching")
        self._dynamic = batching is not None and self._max_size > 0
        batching = batching or {}
        self._preferred = set(batching.get("preferred_batch_size") or [self._max_size])
        self._delay: float = batching.get("max_queue_delay_microseconds", 0) / 1e6
        policy = batching.get("default_queue_policy", {})
        self._max_calls: int = policy.get("max_queue_size", 0)
        rejects = policy.get("timeout_action") == "REJECT"
        self._timeout: float = policy["default_timeout_microseconds"] / 1e6 if rejects else 0
        self._may_override = rejects and policy["allow_timeout_override"]
        self._ragged = {tensor["name"] for tensor in config["input"] if tensor["allow_ragged_batch"]}
        # Such a queue must see calls arrive while the model runs.
        self.watchful = bool(self._timeout or self._may_override or self._max_calls)

    def append(self, call: Call) -> None:
        if self._max_size:
            sizes = {len(array) for array in call._inputs.values()} or {1}
            if len(sizes) > 1 or not 1 <= max(sizes) <= self._max_size:
                found = {name: len(array) for name, array in call._inputs.items()}
                call._peer.fail(
                    call, invalid(f"the inputs' batch sizes are {found}; they must agree, and be 1 to {self._max_size}")
                )
                return
        if self._max_calls and len(self) + len(self.held) >= self._max_calls:
            call._peer.fail(call, Error(Code.UNAVAILABLE, f"the queue is at its max_queue_size of {self._max_calls}"))
            return
        if self._dynamic or self.watchful:
            call._arrived = time.monotonic()
        super().append(call)

    def _expiry(self, call: Call) -> float:
        """A request's own timeout, in microseconds, can only shorten the default."""
        own = call.params.get("timeout") if self._may_override else None
        timeouts = (self._timeout, own / 1e6 if isinstance(own, int) else 0)
        return call._arrived + min((timeout for timeout in timeouts if timeout > 0), default=float("inf"))

    def expire(self) -> None:
        if self._timeout or self._may_override:
            now = time.monotonic()
            for calls in (self, self.held):
                for call in [call for call in calls if self._expiry(call) <= now]:
                    calls.remove(call)
                    call._peer.fail(call, Error(Code.UNAVAILABLE, "the request's timeout expired in the queue"))

    def take(self, hurry: bool) -> list[Call] | float:
        """Returns the next batch of a queue that is not empty, or the time at which to look again."""
        count = 1
        if self._dynamic:
            count, complete, preferred = self._collect()
            due = self[0]._arrived + self._delay
            overdue = time.monotonic() >= due
            if preferred and not (overdue and self._delay):
                count = preferred
            elif not (complete or overdue or hurry):
                return min(due, *map(self._expiry, self))
        batch = [self.popleft()] if count == 1 else [self.popleft() for _ in range(count)]
        for call in batch:
            call._queued = False
        return batch

    def _collect(self) -> tuple[int, bool, int]:
        """Returns how many calls fit a batch, whether no more could, and how many make the largest preferred size."""
        count = size = preferred = 0
        first = None
        for call in self:
            form = {name: None if name in self._ragged else array.shape[1:] for name, array in call._inputs.items()}
            rows = count_rows(call)
            if count and (form != first or size + rows > self._max_size):
                return count, True, preferred
            first, count, size = form, count + 1, size + rows
            if size in self._preferred:
                preferred = count
        return count, size >= max(self._preferred), preferred
