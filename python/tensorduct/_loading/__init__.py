"""Importing this loads the extension module `tensorduct._core`, from the first of these places that has one:

1. The package's own folder, where a build from source puts the module.
2. This folder, which has a module for each common platform.
3. Another copy of the package on `sys.path`, built from the same sources. The daemon runs models on a copy of its
   own, so this is how a model on any other platform finds the module that was installed for its interpreter.
"""

import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType

from . import platforms

_NAME = "tensorduct._core"
_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def _built_from_source(package: str) -> str | None:
    paths = (os.path.join(package, "_core" + suffix) for suffix in EXTENSION_SUFFIXES)
    usable = (path for path in paths if not (platforms.is_free_threaded() and path.endswith(".abi3.so")))
    return next(filter(os.path.isfile, usable), None)


def _digest_of_sources(package: str) -> bytes | None:
    try:
        with open(os.path.join(package, "_loading", "sources.sha256"), "rb") as file:
            return file.read()
    except OSError:
        return None


def _find() -> str:
    own = _built_from_source(_PACKAGE)
    if own is not None:
        return own

    obstacle = platforms.obstacle()
    common = os.path.join(_PACKAGE, "_loading", os.uname().machine + ".so")
    if obstacle is None and os.path.isfile(common):
        return common

    problem = f"tensorduct has no built module for {obstacle or os.uname().machine}"
    for folder in sys.path:
        package = os.path.join(os.path.abspath(folder), "tensorduct")
        installed = _built_from_source(package)
        if installed is None:
            continue
        if _digest_of_sources(package) == _digest_of_sources(_PACKAGE):
            return installed
        problem += f", and {installed} is of another release"
    raise ImportError(
        f"{problem}; with a C compiler and Python's headers, build the module in a clone of this release: "
        f"{sys.executable} -m pip install --force-reinstall --no-deps ./python",
        name=_NAME,
    )


def _load_file(path: str) -> ModuleType:
    loader = ExtensionFileLoader(_NAME, path)
    module = module_from_spec(ModuleSpec(_NAME, loader, origin=path))
    loader.exec_module(module)
    return module


def _load_copy(path: str) -> ModuleType:
    """Loads the file from a memfd, which no mount option covers."""
    import ctypes  # conda-forge's Pythons have no os.memfd_create

    close_on_exec = 1
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"tensorduct-core", close_on_exec)
    if descriptor < 0:
        reason = os.strerror(ctypes.get_errno())
        raise ImportError(f"{path} is on a noexec mount, and memfd_create fails: {reason}", name=_NAME)
    with open(descriptor, "wb") as copy, open(path, "rb") as original:
        copy.write(original.read())
        copy.flush()
        # The dynamic loader knows a library by its path. With the usual /proc/self/fd, it would give this module
        # to whoever next loads a library through a descriptor with the same number.
        return _load_file(f"/proc/self/fd/../fd/{descriptor}")


def _load() -> ModuleType:
    path = _find()
    is_noexec = os.statvfs(path).f_flag & os.ST_NOEXEC
    module = _load_copy(path) if is_noexec else _load_file(path)
    module.__file__ = path
    return module


sys.modules[_NAME] = _load()
vars(sys.modules["tensorduct"])["_core"] = sys.modules[_NAME]
