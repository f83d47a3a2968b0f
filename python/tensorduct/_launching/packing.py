"""Packs a function model for the processes that are to serve it. instance.py unpacks it."""

import contextlib
import fcntl
import itertools
import linecache
import marshal
import os
import pickle
import sys
import tempfile
import threading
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

_registry_lock = threading.RLock()  # cloudpickle has one list of modules to copy, for all threads


class _Reference(NamedTuple):
    """Unpickles as a module's model."""

    module: str
    name: str
    arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def __reduce__(self) -> tuple[Any, ...]:
        return find_model, tuple(self)


def _can_be_imported(name: str) -> bool:
    """Reports whether an instance that imports a module would get the same code, and would not call spawn."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    if spec is None or name in ("__main__", "__mp_main__"):  # the second is the first in a child of multiprocessing
        return False
    if getattr(spec, "_initializing", False):  # then the module's own import is calling spawn
        return False
    package = name.rpartition(".")[0]
    if package:
        return _can_be_imported(package)
    specs = (finder.find_spec(name, None) for finder in sys.meta_path if hasattr(finder, "find_spec"))
    found = next(filter(None, specs), None)
    return found is not None and found.origin == spec.origin


def _home_of(stub: Stub) -> str:
    return getattr(stub._function, "__module__", None) or ""


def _reference_to(stub: Stub) -> _Reference | None:
    """Returns a reference if the model is in a module that another process can import."""
    home, name = _home_of(stub), getattr(stub._function, "__name__", "")
    original = getattr(sys.modules.get(home), name, None)
    if isinstance(original, Stub) and original._declared is stub._declared and _can_be_imported(home):
        return _Reference(home, name, stub._arguments)
    return None


@contextlib.contextmanager
def _copying_neighbours(stub: Stub) -> Iterator[None]:
    """Has cloudpickle copy the functions and classes of a model's module and packages, if those cannot be imported."""
    packages = itertools.accumulate(_home_of(stub).split("."), lambda package, name: f"{package}.{name}")
    with _registry_lock, contextlib.ExitStack() as registered:
        for name in "__mp_main__", *packages:
            module = sys.modules.get(name)
            if module is None or module.__name__ != name or name == "__main__" or _can_be_imported(name):
                continue
            if name not in cloudpickle.cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                registered.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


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
        # Where a standard stream is closed the file has its number, which the daemon needs for that stream.
        descriptor = fcntl.fcntl(parcel, fcntl.F_DUPFD_CLOEXEC, 3)
    try:
        yield {"target": stub._declared.schema.name, "command": command, "parcel": descriptor}
    finally:
        os.close(descriptor)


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
        with _copying_neighbours(stub):
            pickler.dump(_reference_to(stub) or stub)
        pickle.dump(pickler.sources, parcel)
    except (pickle.PicklingError, TypeError, AttributeError, RuntimeError) as error:
        raise invalid(
            f"model {stub._declared.schema.name!r} refers to something that cannot go to another process: {error}. "
            "Make that object in a class's __init__, or put the model in a module that can be imported"
        ) from error
