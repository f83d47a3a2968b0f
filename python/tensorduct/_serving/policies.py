"""How a model's calls wait, as the extension module takes it. core/include/tensorduct.h explains each field."""

from typing import NamedTuple


class Limits(NamedTuple):
    """td_level_policy."""

    level: int = 0
    max_calls: int = 0
    max_wait_ns: int = 0
    caller_timeouts: bool = False
    delay: bool = False


class SequencePolicy(NamedTuple):
    """td_sequence_policy."""

    seats: int = 0
    max_idle_ns: int = 0
    direct: bool = False
    least_utilization: float = 0.0
    iterative: bool = False


class QueuePolicy(NamedTuple):
    """td_queue_policy."""

    max_batch_rows: int = 0
    batches: bool = False
    batch_delay_ns: int = 0
    preferred_rows: tuple[int, ...] = ()
    ragged_inputs: tuple[str, ...] = ()
    limits: Limits = Limits()
    priority_levels: int = 0
    default_priority: int = 0
    level_policies: tuple[Limits, ...] = ()
    preserve_ordering: bool = False
    sequences: SequencePolicy = SequencePolicy()
