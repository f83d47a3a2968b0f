"""Serves a function model from a Python file, which is imported as a module beside its neighbours."""

import importlib.util
import os
import sys
from types import ModuleType
from typing import NoReturn

from . import imports
from .launch import lacking

_IMPORTING = "TENSORDUCT_IMPORTING"  # as in tensorduct/_launching/spawning.py


def _import_file(path: str) -> ModuleType:
    name = os.path.basename(path).removesuffix(".py")
    if name in sys.modules or "." in name:
        name = "_tensorduct_model"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None  # for a name that ends in .py
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def serve(path: str, name: str) -> NoReturn:
    missing = " ".join(lacking())
    if missing:
        sys.exit(f"{sys.executable} lacks {missing}; run: {sys.executable} -m pip install {missing}")
    imports.install()
    imports.model_directories.append(os.path.dirname(path))
    sys.path.insert(0, os.path.dirname(path))
    sys.argv[:] = [path]

    # The file comes first, so that its first lines can set up NumPy.
    imported: ModuleType | Exception
    os.environ[_IMPORTING] = path
    try:
        imported = _import_file(path)
    except Exception as error:
        imported = error
    os.environ.pop(_IMPORTING, None)
    with imports.apart():
        import tensorduct._base.imports
        from tensorduct._launching.instance import serve_module
    tensorduct._base.imports.guard = imports.apart
    serve_module(imported, name)
