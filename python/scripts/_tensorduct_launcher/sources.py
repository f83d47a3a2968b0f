"""Makes sure that a model runs the right source: at a load, what its directory has; at a restart, what it had."""

import os
import sys
from collections.abc import Mapping
from importlib import machinery
from importlib.machinery import FileFinder, ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any


def watch(directory: str) -> None:
    """Keeps stale bytecode from being used.

    Python trusts cached bytecode if the source's size and whole second of modification are the same. A quick
    edit can leave both so, and so can any tool that sets the times of the files that it deploys.
    This applies to all under the directory but the interpreter's own environment, which is large and compiled.
    """
    roots = tuple({os.path.join(path, "") for path in (directory, os.path.realpath(directory))})
    environment = os.path.join(sys.prefix, "")
    exempt = (environment,) if environment.startswith(roots) else ()
    usual = SourceFileLoader.path_stats

    def path_stats(loader: SourceFileLoader, path: str) -> Mapping[str, Any]:
        place = os.path.abspath(path)
        if not place.startswith(roots) or place.startswith(exempt):
            return usual(loader, path)
        status = os.stat(path)
        return {"mtime": status.st_ctime_ns & 0xFFFFFFFF, "size": status.st_size}

    # A path hook would miss the files that a model loads by their location.
    SourceFileLoader.path_stats = path_stats  # type: ignore[method-assign, assignment]


def substitute(directory: str, saved: str) -> None:
    """Imports the modules of `directory` from a copy of it, though each keeps its usual `__file__`."""
    roots = {os.path.join(path, "") for path in (directory, os.path.realpath(directory))}
    saved = os.path.join(saved, "")
    usual = SourceFileLoader.get_code

    def saved_path(path: str) -> str:
        """Returns "" for a path outside the directory."""
        place = os.path.join(os.path.abspath(path), "")
        return next(
            (os.path.normpath(saved + place.removeprefix(root)) for root in roots if place.startswith(root)), ""
        )

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        copy = saved_path(loader.path)
        if not os.path.isfile(copy) or os.path.realpath(copy) == os.path.realpath(loader.path):
            return usual(loader, name)
        # Under the copy's name, so that a traceback shows the lines that ran.
        return loader.source_to_code(loader.get_data(copy), copy)

    class SavedFinder(FileFinder):
        def __init__(self, path: str) -> None:
            if not os.path.isdir(saved_path(path)):
                raise ImportError("it is no folder of the saved model")
            loaders = [
                (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
                (SourceFileLoader, machinery.SOURCE_SUFFIXES),
                (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
            ]
            super().__init__(saved_path(path), *loaders)
            self.usual_path = path
            self.current = FileFinder(path, *loaders)

        def relocate(self, path: str) -> str:
            return os.path.join(self.usual_path, os.path.relpath(path, self.path))

        def find_spec(self, name: str, target: ModuleType | None = None) -> ModuleSpec | None:
            spec = super().find_spec(name, target)
            if spec is None:
                return self.current.find_spec(name, target)  # the model may have written it
            if spec.submodule_search_locations is not None:
                spec.submodule_search_locations = [self.relocate(path) for path in spec.submodule_search_locations]
            if isinstance(spec.loader, SourceFileLoader):
                spec.origin = spec.loader.path = self.relocate(spec.loader.path)
            return spec

        def invalidate_caches(self) -> None:
            self.current.invalidate_caches()

    # The loader itself is changed, for the files that a model loads by their location.
    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]
    sys.path_hooks.insert(0, SavedFinder)
