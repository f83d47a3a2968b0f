"""Imports that are put off until they are needed, since asyncio and gRPC take several MiB each."""

import contextlib
import functools
import importlib
from collections.abc import Callable
from typing import Any

# A model may have modules with the standard library's names. In its process, the launcher puts a guard here.
guard: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext


@functools.cache
def late(name: str) -> Any:
    with guard():
        return importlib.import_module(name)
