"""The process of one instance of a function model, under a supervisor."""

import contextlib
import importlib
import linecache
import mmap
import os
import pickle
import sys
import threading
import traceback
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NoReturn

from .._serving.stub import Stub
from .spawning import IMPORTING

_EXIT_SECONDS = 2.0


@contextlib.contextmanager
def _reporting_failure() -> Iterator[None]:
    """Ends the process with a traceback that has only the model's frames. The supervisor passes that on."""
    try:
        yield
    except Exception as error:
        report = traceback.TracebackException.from_exception(error)
        ours = os.path.dirname(os.path.dirname(__file__)) + os.sep, "<frozen", contextlib.__file__
        report.stack[:] = [
            frame
            for frame in report.stack
            if not frame.filename.startswith(ours) and "/_tensorduct_launcher/" not in frame.filename
        ]
        print("".join(report.format()), end="", file=sys.stderr, flush=True)
        os._exit(1)


def _serve(stub: Stub, socket: str) -> NoReturn:
    try:
        with _reporting_failure():
            stub.serve(socket=socket)
    finally:
        # An ordinary exit runs atexit and closes files, but would wait for ever for a thread that the model has left.
        limit = threading.Timer(_EXIT_SECONDS, os._exit, [0])
        limit.daemon = True
        limit.start()
    sys.exit()


def serve_parcel(parcel: mmap.mmap, parents_socket: str | None) -> NoReturn:
    """Serves what packing.py has packed. The function's own `connect` means the same daemon as in the parent."""
    socket = os.environ.pop("TENSORDUCT_SOCKET")
    if parents_socket is not None:
        os.environ["TENSORDUCT_SOCKET"] = parents_socket
    os.environ[IMPORTING] = "parcel"
    with _reporting_failure(), parcel:
        stub = pickle.load(parcel)
        for name, lines in pickle.load(parcel).items():
            linecache.cache[name] = sum(map(len, lines)), None, lines, name
    os.environ.pop(IMPORTING, None)
    _serve(stub, socket)


def find_model(module: str, name: str, arguments: tuple[tuple[Any, ...], dict[str, Any]]) -> Stub:
    stub: Stub = getattr(importlib.import_module(module), name)
    return stub.bind(*arguments[0], **arguments[1]) if any(arguments) else stub


def serve_module(imported: ModuleType | Exception, name: str) -> NoReturn:
    """Serves a module's model, or reports what its import raised. With no name, the module must have one model."""
    if isinstance(imported, Exception):
        with _reporting_failure():
            raise imported
    _serve(_model_in(imported, name), os.environ["TENSORDUCT_SOCKET"])


def _model_in(module: ModuleType, name: str) -> Stub:
    models = {key: value for key, value in vars(module).items() if isinstance(value, Stub)}
    if name in models:
        return models[name]
    if not name and len(set(models.values())) == 1:
        return next(iter(models.values()))

    if hasattr(module, "TritonPythonModel") and not models:
        problem = "is a Triton model; name the model's folder, which has its version folders"
    elif name and hasattr(module, name):
        problem = f"has {name!r}, but not as a model; decorate it with tensorduct.model"
    elif not models:
        problem = "has no function that tensorduct.model has declared"
    elif name:
        problem = f"has no model {name!r}; its models are {', '.join(models)}"
    else:
        problem = f"has the models {', '.join(models)}; choose one with FILE.py:FUNCTION"
    sys.exit(f"{module.__file__} {problem}")
