"""Makes sure that a model runs the source that is in its directory now.

Python trusts cached bytecode if the source's size and whole second of modification are the same. A quick
edit can leave both so, and so can any tool that sets the times of the files that it deploys.
"""

import os
import sys
from collections.abc import Mapping
from importlib.machinery import SourceFileLoader
from typing import Any


def watch(directory: str) -> None:
    """Applies to all under the directory but the interpreter's own environment, which is large and compiled."""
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
