"""A daemon with its doors open, and calls that arrive together."""

import asyncio
import contextlib
import json
import re
import tempfile
import time
from pathlib import Path

import tensorduct
from conftest import World
from repositories import Repository

# With it, a batch runs when it is full, and not before.
WHEN_FULL = "dynamic_batching { max_queue_delay_microseconds: 100000000 } "


@contextlib.contextmanager
def shared_repository(build):
    """Is the fixture `repository`, for all the tests of a file."""
    with contextlib.ExitStack() as cleanup:
        root = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        yield Repository(World(build, cleanup), root)


def start_with_grpc(repository, *flags):
    """Returns the address of the gRPC door, once the loads have ended."""
    repository.start("--allow-grpc=true", "--grpc-port=0", "--exit-on-error=false", "--strict-readiness=false", *flags)
    deadline = time.monotonic() + 600  # many processes may each be importing torch
    while repository.not_ready():
        assert repository.daemon.poll() is None and time.monotonic() < deadline, repository.log()
        time.sleep(0.1)
    return re.search(r"127\.0\.0\.1:\d+", repository.log())[0]


def failure_of(repository, name):
    """Returns why a model has failed to load, as the log has it."""
    (quoted,) = re.findall(f'model failed to load model={name} reason=(".*")', repository.log())
    return json.loads(quoted)


def together(model, *calls):
    """Returns the response or the error of each call, which is the keyword arguments of `acall`."""

    async def gather():
        return await asyncio.gather(*(model.acall(**call) for call in calls), return_exceptions=True)

    results = asyncio.run(gather())
    for result in results:
        assert isinstance(result, dict | tensorduct.Error), result
    return results
