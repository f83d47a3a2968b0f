"""Feeds a Triton model its batches, which the C library's queue forms."""

import contextlib
from collections.abc import Callable
from typing import Any

from .. import _core
from .._base.errors import Error
from .._serving.instance import running
from .added_inputs import AddedInputs
from .declaration import Declaration
from .exchange import CallExchange, Exchange
from .executor import Executor
from .scheduling import policy_of
from .sequences import SequenceRunner


def open_server(
    config: dict[str, Any], declaration: Declaration, strict_outputs: bool, drain_seconds: float
) -> contextlib.AbstractContextManager[_core.Server]:
    return running(
        declaration.schema,
        None,
        None,
        drain_seconds,
        queue=policy_of(config),
        lenient_outputs=not strict_outputs,
        read_only_inputs=declaration.read_only_inputs,
    )


def serve(
    server: _core.Server, config: dict[str, Any], declaration: Declaration, added: AddedInputs, executor: Executor
) -> None:
    policy = policy_of(config)
    if policy.sequences.seats:
        runner = SequenceRunner(policy.sequences, declaration, added, executor)
        while runner.run(server.next_batch()):
            pass
    elif executor.answer_job is not None and not any("reshape" in t for t in config["input"] + config["output"]):
        while _run_directly(server.next_batch(), declaration, executor, executor.answer_job):
            pass
    elif not policy.batches and executor.answers_in_place:
        while executor.answer_next(server):
            pass
    else:
        while _run(server.next_batch(), declaration, executor):
            pass


def _run_directly(
    batch: list[Any], declaration: Declaration, executor: Executor, answer_job: Callable[[_core.Job], None]
) -> bool:
    if len(batch) != 1:
        return _run(batch, declaration, executor)
    answer_job(batch[0])
    return True


def _run(batch: list[Any], declaration: Declaration, executor: Executor) -> bool:
    """Reports whether there was a batch. Once it returns, only the model can be holding a job."""
    exchanges: list[Exchange] = []
    inputs = []
    for job in batch:
        exchange = CallExchange(declaration)
        exchange.job = job
        try:
            inputs.append(job.take_inputs())
            exchanges.append(exchange)
        except Error as error:
            exchange.deliver(error, True)
    if exchanges:
        executor.execute(exchanges, inputs)
    for job in batch:
        job.set_aside()
    return bool(batch)
