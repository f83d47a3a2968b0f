"""Packs a function model for the processes that are to serve it. instance.py unpacks it."""

import contextlib
import linecache
import marshal
import os
import pickle
import sys
import tempfile
from collections.abc import Iterator
from types import CodeType
from typing import IO, Any, NamedTuple

import cloudpickle  # type: ignore[import-untyped, unused-ignore]

from .._base.errors import invalid
from .._serving.stub import Stub
from .instance import find_model

# The parcel starts with this process's path, so that an instance imports the same modules, tensorduct among them.
_START = """\
import marshal, mmap, os, sys
parcel = mmap.mmap(3, 0, access=mmap.ACCESS_READ)
os.close(3)
sys.path[:], sys.argv[:], socket = marshal.loads(parcel.read(int(parcel.readline())))
from tensorduct._launching.instance import serve_parcel
serve_parcel(parcel, socket)
"""


class _Reference(NamedTuple):
    """Unpickles as a module's model."""

    module: str
    name: str
    arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def __reduce__(self) -> tuple[Any, ...]:
        return find_model, tuple(self)


def _reference_to(stub: Stub) -> _Reference | None:
    """Returns a reference if the model is in a module that another process can import."""
    name = getattr(stub._function, "__name__", "")
    module = sys.modules.get(getattr(stub._function, "__module__", ""))
    spec, original = getattr(module, "__spec__", None), getattr(module, name, None)
    if module is None or spec is None or module.__name__ == "__main__":
        return None
    if not isinstance(original, Stub) or original._declared is not stub._declared:
        return None
    if getattr(spec, "_initializing", False):  # then the module's own import is calling spawn
        return None
    top = module.__name__.partition(".")[0]
    can_be_found = any(finder.find_spec(top, None) for finder in sys.meta_path if hasattr(finder, "find_spec"))
    return _Reference(module.__name__, name, stub._arguments) if can_be_found else None


@contextlib.contextmanager
def packed(stub: Stub) -> Iterator[dict[str, Any]]:
    """Yields the part of a daemon's order that serves a function. The order's descriptor lasts for the block."""
    with tempfile.TemporaryFile() as parcel:
        path = [os.path.abspath(folder) for folder in sys.path if isinstance(folder, str)]
        head = marshal.dumps((path, [str(word) for word in sys.argv], os.environ.get("TENSORDUCT_SOCKET")))
        parcel.write(b"%d\n%s" % (len(head), head))
        _dump(stub, parcel)
        parcel.flush()
        command = [sys.executable, "-u", "-c", _START]
        yield {"target": stub._declared.schema.name, "command": command, "parcel": parcel.fileno()}


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Keeps what a traceback needs: the names of the code's files, and the text of those that are not on disk."""

    def __init__(self, parcel: IO[bytes]) -> None:
        super().__init__(parcel)
        self.sources: dict[str, list[str]] = {}

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, CodeType):
            return super().reducer_override(value)
        if not os.path.exists(value.co_filename):  # as for a notebook's cell
            self.sources[value.co_filename] = linecache.getlines(value.co_filename)
        return marshal.loads, (marshal.dumps(value),)


def _dump(stub: Stub, parcel: IO[bytes]) -> None:
    pickler = _Pickler(parcel)
    try:
        pickler.dump(_reference_to(stub) or stub)
        pickle.dump(pickler.sources, parcel)
    except (pickle.PicklingError, TypeError, AttributeError, RuntimeError) as error:
        raise invalid(
            f"model {stub._declared.schema.name!r} refers to something that cannot go to another process: {error}. "
            "Make that object in a class's __init__, or put the model in a module that can be imported"
        ) from error
