"""Makes sure that a model runs the source that is in its directory now.

Python trusts cached bytecode if the source's size and whole second of modification are the same. A quick
edit can leave both so, and so can any tool that sets the times of the files that it deploys.
"""

import os
import sys
from collections.abc import Mapping
from importlib import machinery
from pathlib import Path


class _Loader(machinery.SourceFileLoader):
    def path_stats(self, path: str) -> Mapping[str, int]:
        status = os.stat(path)
        return {"mtime": status.st_ctime_ns & 0xFFFFFFFF, "size": status.st_size}


def watch(directory: str) -> None:
    """Applies to all under the directory but the interpreter's own environment, which is large and compiled."""
    environment = sys.prefix if Path(sys.prefix).is_relative_to(directory) else os.devnull

    def finder(path: str) -> machinery.FileFinder:
        place = Path(path)
        if not place.is_relative_to(directory) or place.is_relative_to(environment) or not place.is_dir():
            raise ImportError  # the next hook takes it
        return machinery.FileFinder(
            path,
            (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
            (_Loader, machinery.SOURCE_SUFFIXES),
            (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
        )

    sys.path_hooks.insert(0, finder)
