"""Loads the optional C shortcuts of native/express, whose header gives their rules.

Each has the effect of the Python code that follows its use, or returns None or False with no effect.
"""

import importlib.machinery
import logging
import os
import sys
from typing import TYPE_CHECKING, Any, Protocol, cast

from ._datatypes import Array
from ._sources import digest

if TYPE_CHECKING:
    from ._call import Call
    from ._conn import Conn, Pending
    from ._encode import Encoder, Part
    from ._endpoint import Endpoint
    from ._heap import Heap
    from ._link import Link
    from ._spec import Plan


class Express(Protocol):
    sources: str

    def start(self) -> None: ...

    # Without the endpoint's lock.
    def empty(self, endpoint: "Endpoint", heap: "Heap", shape: Any, dtype: Any, /) -> Array | None: ...
    def encode(self, encoder: "Encoder", arrays: Any, endpoint: "Endpoint", heap: "Heap", /) -> "list[Part] | None": ...

    # With it.
    def spin(self, endpoint: "Endpoint", nanoseconds: int, /) -> "Link | None": ...
    def drain(self, link: "Link", /) -> bool: ...
    def reply(self, call: "Call", parts: "list[Part]", extensions: bytes, /) -> bool: ...
    def call(
        self, conn: "Conn", plan: "Plan", parts: "list[Part]", extensions: bytes, donated: Any, /
    ) -> "Pending | None": ...


def find(file: str) -> str | None:
    """Searches the path, since the daemon runs models on a copy of this package that has only its Python."""
    paths = (os.path.join(os.path.abspath(directory), "tensorduct", file) for directory in sys.path)
    return None if os.environ.get("TENSORDUCT_NATIVE") == "off" else next(filter(os.path.isfile, paths), None)


def _load() -> Express | None:
    if (path := find("_native" + importlib.machinery.EXTENSION_SUFFIXES[0])) is None:
        return None
    loader = importlib.machinery.ExtensionFileLoader("tensorduct._native", path)
    try:
        module = cast(Express, loader.create_module(importlib.machinery.ModuleSpec(loader.name, loader, origin=path)))
        if module.sources != digest():
            raise ImportError("it is of another release; install the package that came with the daemon")
    except ImportError as error:
        logging.getLogger("tensorduct").warning("calls will be slower, because %s is not usable: %s", path, error)
        return None
    return module


express = _load()
