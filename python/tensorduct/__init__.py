"""Call and serve models in other processes on this host, through shared memory.

`model` turns a function over NumPy arrays into a model, and `connect` returns a
handle that calls one. Either side may be written in Go or C instead. `spawn` runs a model
in processes of its own, with no daemon to start.
"""

from . import _loading  # noqa: F401 - it provides _core

# isort: split
from typing import TYPE_CHECKING, Any

from . import _core
from ._base import errors as _errors
from ._base import garbage as _garbage
from ._base.errors import Error
from ._calling.model import Model, aconnect, connect
from ._calling.response import Response
from ._launching.spawning import SpawnedModel, spawn
from ._serving.background import Serving
from ._serving.batches import Batch
from ._serving.call import Call
from ._serving.stub import Stub, model
from ._topics.publisher import Publisher, apublish, publish
from ._topics.subscriber import Subscriber, asubscribe, subscribe
from ._values import arrays as _arrays
from ._values import bfloat16 as _bfloat16
from ._values.spec import Spec

if TYPE_CHECKING:
    from grpc import StatusCode

__all__ = [
    "Batch",
    "Call",
    "Error",
    "Model",
    "Publisher",
    "Response",
    "Serving",
    "SpawnedModel",
    "Spec",
    "StatusCode",
    "Stub",
    "Subscriber",
    "aconnect",
    "apublish",
    "asubscribe",
    "connect",
    "model",
    "publish",
    "spawn",
    "subscribe",
]

_core.configure(
    error=Error,
    response=Response,
    convert=_arrays.convert,
    kind_for=_arrays.kind_for,
    bfloat16=_bfloat16.kind,
    start_sweeper=_garbage.start_sweeper,
)


def __getattr__(name: str) -> Any:
    """`StatusCode` is gRPC's wherever that can be imported, which only a program that asks for it pays for."""
    if name == "StatusCode":
        return _errors.status_codes()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
