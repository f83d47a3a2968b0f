"""Packs a function model for the processes that are to serve it. instance.py unpacks it."""

import contextlib
import marshal
import os
import pickle
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

from .._base.errors import invalid
from .._serving.stub import Stub

# The parcel starts with this process's path, so that an instance imports the same modules, tensorduct among them.
_START = """\
import marshal, mmap, os, sys
parcel = mmap.mmap(3, 0, access=mmap.ACCESS_READ)
os.close(3)
sys.path[:], sys.argv[:], socket = marshal.loads(parcel.read(int(parcel.readline())))
from tensorduct._launching.instance import serve_parcel
serve_parcel(parcel, socket)
"""


class _Reference:
    """Unpickles as a module's attribute."""

    def __init__(self, module: str, name: str) -> None:
        self._place = f"{module}:{name}"

    def __reduce__(self) -> tuple[Any, ...]:
        import pkgutil

        return pkgutil.resolve_name, (self._place,)


def _reference_to(stub: Stub) -> _Reference | None:
    """Returns a reference if the model is in a module that another process can import."""
    name = getattr(stub._function, "__name__", "")
    module = sys.modules.get(getattr(stub._function, "__module__", ""))
    spec = getattr(module, "__spec__", None)
    if module is None or spec is None or module.__name__ == "__main__" or getattr(module, name, None) is not stub:
        return None
    if getattr(spec, "_initializing", False):  # then the module's own import is calling spawn
        return None
    top = module.__name__.partition(".")[0]
    can_be_found = any(finder.find_spec(top, None) for finder in sys.meta_path if hasattr(finder, "find_spec"))
    return _Reference(module.__name__, name) if can_be_found else None


@contextlib.contextmanager
def packed(stub: Stub) -> Iterator[dict[str, Any]]:
    """Yields the part of a daemon's order that serves a function. The order's descriptor lasts for the block."""
    with tempfile.TemporaryFile() as parcel:
        path = [os.path.abspath(folder) for folder in sys.path if isinstance(folder, str)]
        head = marshal.dumps((path, [str(word) for word in sys.argv], os.environ.get("TENSORDUCT_SOCKET")))
        parcel.write(b"%d\n%s" % (len(head), head))
        reference = _reference_to(stub)
        if reference is not None:
            pickle.dump(reference, parcel)
        else:
            _dump_by_value(stub, parcel)
        parcel.flush()
        command = [sys.executable, "-u", "-c", _START]
        yield {"target": stub._schema.name, "command": command, "parcel": parcel.fileno()}


def _dump_by_value(stub: Stub, parcel: Any) -> None:
    import cloudpickle

    try:
        cloudpickle.dump(stub, parcel)
    except (pickle.PicklingError, TypeError, AttributeError, RuntimeError) as error:
        raise invalid(
            f"model {stub._schema.name!r} refers to something that cannot go to another process: {error}. "
            "Make that object in a class's __init__, or put the model in a module that can be imported"
        ) from error
