"""Feeds a Triton model its batches, which the C library's queue forms."""

import contextlib
from typing import Any, NamedTuple

from .. import _core
from .._base.errors import Error
from .._base.settings import FOREVER
from .._serving.instance import running
from .declaration import Declaration
from .exchange import CallExchange, Exchange
from .executor import Executor


class _QueuePolicy(NamedTuple):
    """The fields of td_queue_policy."""

    max_batch_rows: int
    batches: bool
    batch_delay_ns: int
    preferred_rows: tuple[int, ...]
    ragged_inputs: tuple[str, ...]
    max_calls: int
    max_wait_ns: int
    caller_timeouts: bool


def _policy_of(config: dict[str, Any]) -> _QueuePolicy:
    batching = config.get("dynamic_batching") or {}
    limits = batching.get("default_queue_policy", {})
    rejects = limits.get("timeout_action") == "REJECT"
    return _QueuePolicy(
        max_batch_rows=config["max_batch_size"],
        batches=config.get("dynamic_batching") is not None and config["max_batch_size"] > 0,
        batch_delay_ns=min(1000 * batching.get("max_queue_delay_microseconds", 0), FOREVER),
        preferred_rows=tuple(batching.get("preferred_batch_size") or ()),
        ragged_inputs=tuple(tensor["name"] for tensor in config["input"] if tensor["allow_ragged_batch"]),
        max_calls=limits.get("max_queue_size", 0),
        max_wait_ns=min(1000 * limits["default_timeout_microseconds"], FOREVER) if rejects else 0,
        caller_timeouts=rejects and limits["allow_timeout_override"],
    )


def open_server(
    config: dict[str, Any], declaration: Declaration, strict_outputs: bool, drain_seconds: float
) -> contextlib.AbstractContextManager[_core.Server]:
    return running(
        declaration.schema,
        None,
        None,
        drain_seconds,
        queue=_policy_of(config),
        lenient_outputs=not strict_outputs,
        read_only_inputs=declaration.read_only_inputs,
    )


def serve(server: _core.Server, declaration: Declaration, executor: Executor) -> None:
    while _run(server.next_batch(), declaration, executor):
        pass


def _run(batch: list[_core.Job], declaration: Declaration, executor: Executor) -> bool:
    """Reports whether there was a batch. Once it returns, only the model can be holding a job."""
    exchanges: list[Exchange] = []
    inputs = []
    for job in batch:
        try:
            inputs.append(job.take_inputs())
            exchanges.append(CallExchange(job, declaration))
        except Error as error:
            job.fail(*error._for_caller())
    if exchanges:
        executor.execute(exchanges, inputs)
    for exchange in exchanges:
        if not exchange.ended and isinstance(exchange, CallExchange):
            exchange.job.set_aside()
    return bool(batch)
