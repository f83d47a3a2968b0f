"""A config's dynamic_batching or sequence_batching, as the policy of the C library's queue."""

from typing import Any

from .._base.settings import FOREVER
from .._serving.policies import Limits, QueuePolicy, SequencePolicy


def policy_of(config: dict[str, Any]) -> QueuePolicy:
    """The daemon has validated the config."""
    ragged = tuple(tensor["name"] for tensor in config["input"] if tensor["allow_ragged_batch"])
    policy = QueuePolicy(max_batch_rows=config["max_batch_size"], ragged_inputs=ragged)
    if "sequence_batching" in config:
        return _with_sequences(policy, config["sequence_batching"])
    if "dynamic_batching" in config:
        return _with_priorities(_with_batches(policy, config["dynamic_batching"]), config["dynamic_batching"])
    return policy


def _nanoseconds(block: dict[str, Any], microseconds_field: str) -> int:
    microseconds: int = block.get(microseconds_field, 0)
    return min(1000 * microseconds, FOREVER)


def _with_batches(policy: QueuePolicy, block: dict[str, Any]) -> QueuePolicy:
    return policy._replace(
        batches=policy.max_batch_rows > 0,
        batch_delay_ns=_nanoseconds(block, "max_queue_delay_microseconds"),
        preferred_rows=tuple(block.get("preferred_batch_size", ())),
        preserve_ordering=block.get("preserve_ordering", False),
    )


def _limits(level: int, block: dict[str, Any]) -> Limits:
    return Limits(
        level=level,
        max_calls=block.get("max_queue_size", 0),
        max_wait_ns=_nanoseconds(block, "default_timeout_microseconds"),
        caller_timeouts=block.get("allow_timeout_override", False),
        delay=block.get("timeout_action") == "DELAY",
    )


def _with_priorities(policy: QueuePolicy, block: dict[str, Any]) -> QueuePolicy:
    policy = policy._replace(limits=_limits(0, block.get("default_queue_policy", {})))
    if not block.get("priority_levels"):
        return policy
    own = sorted(_limits(int(level), limits) for level, limits in block["priority_queue_policy"].items())
    return policy._replace(
        priority_levels=block["priority_levels"],
        default_priority=block["default_priority_level"],
        level_policies=tuple(own),
    )


def _with_sequences(policy: QueuePolicy, block: dict[str, Any]) -> QueuePolicy:
    strategy = block.get("oldest") or block.get("direct", {})
    candidates = strategy.get("max_candidate_sequences", 0)
    direct = "oldest" not in block and policy.max_batch_rows > 0
    sequences = SequencePolicy(
        seats=candidates if candidates > 0 else max(policy.max_batch_rows, 1),
        max_idle_ns=_nanoseconds(block, "max_sequence_idle_microseconds"),
        direct=direct,
        least_utilization=strategy.get("minimum_slot_utilization", 0.0) if direct else 0.0,
        iterative=block["iterative_sequence"],
    )
    return _with_batches(policy, strategy)._replace(sequences=sequences)
