"""Keeps a model's modules and ours out of each other's way.

A model may have a `queue.py` or a `grpc.py`, and put its directory first on `sys.path`. Our imports must not get
those, and the model's imports must not get ours merely because ours came first.
"""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

SCRIPTS = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_START_PATH = [path for path in sys.path if path != SCRIPTS]
# Packages that we use if they are there, and Triton does not, each with a folder that tells it from a namesake.
_DEPENDENCIES = {"grpc": "_cython"}

model_directories: list[str] = []
after_import: dict[str, Callable[[ModuleType], None]] = {}  # by the module's name

_hidden: dict[str, ModuleType] = {}  # ours, taken out of sys.modules since the model has a namesake
_thread = threading.local()  # `importing` is true while it imports for us


def _is_namesake(name: str, spec: ModuleSpec | None) -> bool:
    """Reports whether a top-level module has the name of one that we may need, and is another."""
    if spec is None or not spec.has_location or spec.origin is None:
        return False
    if name in _DEPENDENCIES:
        folders = spec.submodule_search_locations or ()
        return not any(os.path.isdir(os.path.join(folder, _DEPENDENCIES[name])) for folder in folders)
    if name in sys.stdlib_module_names:
        standard = PathFinder.find_spec(name, _START_PATH)
        return standard is not None and standard.origin != spec.origin
    return False


def _family(name: str) -> list[str]:
    return [other for other in list(sys.modules) if other.partition(".")[0] == name]


def _reserved() -> set[str]:
    return sys.modules.keys() & {*sys.stdlib_module_names, *_DEPENDENCIES}


@contextlib.contextmanager
def _without_namesakes() -> Iterator[None]:
    """Imports in the block get the standard library and our dependencies, whatever the model has done."""
    if getattr(_thread, "importing", False):
        yield
        return
    namesakes = [name for name in _reserved() if _is_namesake(name, getattr(sys.modules[name], "__spec__", None))]
    theirs = {member: sys.modules.pop(member) for name in namesakes for member in _family(name)}
    for name, module in _hidden.items():
        sys.modules.setdefault(name, module)
    _thread.importing = True
    try:
        yield
    finally:
        _thread.importing = False
        for name in {*namesakes, *_hidden} & sys.modules.keys():
            _hidden[name] = sys.modules.pop(name)
        sys.modules.update(theirs)


@contextlib.contextmanager
def apart() -> Iterator[None]:
    """Is for our imports. Of those that the block makes, the model does not get any of which it has a namesake.

    Submodules stay in `sys.modules`, where the packages' own later imports find them.
    """
    before = _reserved()
    places = [*model_directories, *(path for path in sys.path if path not in _START_PATH)]
    with _without_namesakes():
        yield
        for name in _reserved() - before:
            if _is_namesake(name, PathFinder.find_spec(name, places)):
                _hidden[name] = sys.modules[name]


def _around_execution(spec: ModuleSpec | None, run: Callable[[Any, ModuleType], None]) -> ModuleSpec | None:
    """Has `run(execute, module)` execute the module."""
    if spec is not None and spec.loader is not None:
        execute = spec.loader.exec_module
        spec.loader.exec_module = lambda module: run(execute, module)  # type: ignore[method-assign]
    return spec


def _execute_numpy(execute: Any, module: ModuleType) -> None:
    """Triton imports NumPy before the model, so no namesake can break it, and what it imports is there to stay."""
    with _without_namesakes():
        execute(module)


def _execute_ours(execute: Any, module: ModuleType) -> None:
    import numpy  # noqa: F401

    with apart():
        execute(module)


def _execute_and_report(execute: Any, module: ModuleType) -> None:
    execute(module)
    after_import[module.__name__](module)


def _reuse_hidden(_: Any, module: ModuleType) -> None:
    sys.modules[module.__name__] = _hidden.pop(module.__name__)


class _Finder:
    """Comes after the built-in modules, and before the search of `sys.path`."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if path is not None:
            return None
        if name == "tensorduct":  # the daemon's own copy comes before any that is installed
            return _around_execution(PathFinder.find_spec(name, [os.path.dirname(SCRIPTS)]), _execute_ours)
        if name == "numpy":
            return _around_execution(PathFinder.find_spec(name, [*sys.path, *_START_PATH]), _execute_numpy)
        if name == "c_python_backend_utils":  # built in, on Triton
            return PathFinder.find_spec(name, [SCRIPTS])
        if name in after_import:
            return _around_execution(PathFinder.find_spec(name, [*sys.path, SCRIPTS]), _execute_and_report)
        if getattr(_thread, "importing", False):
            spec = PathFinder.find_spec(name, [*sys.path, *_START_PATH])
            return PathFinder.find_spec(name, _START_PATH) if _is_namesake(name, spec) else spec
        if name in _DEPENDENCIES:
            spec = PathFinder.find_spec(name, model_directories)
            if _is_namesake(name, spec):
                return spec
        if name in _hidden:
            spec = PathFinder.find_spec(name)
            return spec if _is_namesake(name, spec) else _around_execution(spec, _reuse_hidden)
        return None


def is_installed(module: str) -> bool:
    """Looks for a module of the interpreter's own, and imports nothing."""
    top, _, rest = module.partition(".")
    finders = (finder for finder in sys.meta_path if finder is not _Finder)
    spec = next(filter(None, (finder.find_spec(top, None) for finder in finders)), None)
    if spec is None or not rest:
        return spec is not None
    return PathFinder.find_spec(rest, list(spec.submodule_search_locations or ())) is not None


def install() -> None:
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)
