"""Imports a model, and only then the code that serves it. The daemon sends a job on descriptor 3."""

import functools
import json
import os
import sys
import warnings
from types import ModuleType
from typing import Any, NoReturn

from . import imports, sources

NEEDED = ["numpy"]
_JOB_DESCRIPTOR, _REQUESTS_DESCRIPTOR = 3, 4
_MODEL_VARIABLE = "TENSORDUCT_MODEL"  # the part of the job that a spawned child needs too
# What Triton's stub puts into triton_python_backend_utils, whoever's file that is, besides its classes.
_NATIVE = "get_model_dir load_model unload_model is_model_ready TRITONSERVER_MEMORY_CPU TRITONSERVER_MEMORY_GPU".split()  # noqa: SIM905

_settings: dict[str, str] = {}  # our part of the environment
_stub_pid = 0  # unless this is a child of the model's


def lacking() -> list[str]:
    """Returns the packages that tensorduct needs, and this Python lacks."""
    return [package for package in NEEDED if not imports.is_installed(package)]


def refusal(job: dict[str, Any]) -> str:
    """Says what this Python lacks for a job, or returns ""."""
    missing = lacking()
    if job["package"] and not imports.is_installed(job["package"]):
        missing.append(job["package"])
    if not missing:
        return ""
    return f"{sys.executable} lacks {', '.join(missing)}; run: {sys.executable} -m pip install {' '.join(missing)}"


@functools.cache
def prepare() -> None:
    """Makes this process ready to import the model, if it has one."""
    _settings.update(item for item in os.environ.items() if item[0].startswith("TENSORDUCT_"))
    imports.after_import["triton_python_backend_utils"] = _complete_copy
    imports.install()
    if _MODEL_VARIABLE in _settings:
        model = json.loads(_settings[_MODEL_VARIABLE])
        imports.model_directories += [os.path.join(model["directory"], model["version"]), model["directory"]]
        sources.watch(model["directory"])
        if model["saved_code"]:
            sources.substitute(model["directory"], model["saved_code"])


def restore_settings() -> None:
    """Puts back what the model has removed from our part of the environment."""
    for name, value in _settings.items():
        os.environ.setdefault(name, value)


@functools.cache
def load_api() -> dict[str, Any]:
    """Imports the package, with NumPy, and returns what triton_python_backend_utils has."""
    prepare()
    restore_settings()
    import numpy  # noqa: F401 - before catch_warnings, which would drop the filters that it adds

    with imports.apart(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the model may have made them errors
        import tensorduct._base.imports
        from tensorduct._triton import main, utils

    tensorduct._base.imports.guard = imports.apart
    if _MODEL_VARIABLE in _settings:
        model = json.loads(_settings[_MODEL_VARIABLE])
        main.attach(imports.model_directories[0], _settings["TENSORDUCT_SOCKET"], model["verbose"], _stub_pid)
    return {name: value for name, value in vars(utils).items() if not name.startswith("_")}


def provide_api(namespace: dict[str, Any]) -> None:
    """Fills a module with the API when a name is first asked of it, so that importing it imports nothing."""

    def fill() -> None:
        for name, value in load_api().items():
            namespace.setdefault(name, value)
        namespace.pop("__getattr__", None)
        namespace.pop("__dir__", None)

    def get(name: str) -> Any:
        if name == "__all__" or not name.startswith("__"):  # the importer asks for others of its own
            fill()
        if name not in namespace:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        return namespace[name]

    def names() -> list[str]:
        fill()
        return list(namespace)

    prepare()
    namespace.update(__getattr__=get, __dir__=names)


def _complete_copy(module: ModuleType) -> None:
    """A model may have its own copy of Triton's file, which has only helpers. Those stay."""
    if os.path.dirname(module.__file__ or "") != imports.SCRIPTS:
        for name, value in load_api().items():
            is_our_class = isinstance(value, type) and value.__module__.startswith("tensorduct.")
            if is_our_class or name in _NATIVE or not hasattr(module, name):
                setattr(module, name, value)


def _import_model(job: dict[str, Any]) -> ModuleType | BaseException:
    """Imports it under the name VERSION.FILE, so that both plain and relative imports of its neighbours work.

    A backend's model.py is imported as `model`, with its own folder on the path in place of the model's.
    """
    if job["backend_file"]:
        sys.path.insert(0, os.path.dirname(job["backend_file"]))
        name = "model"
    else:
        sys.path[-1:-1] = imports.model_directories
        name = os.path.relpath(job["file"], job["directory"]).removesuffix(".py").replace(os.sep, ".")
    try:
        __import__(name)
    except BaseException as error:
        return error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)
    return sys.modules[name]


def _refuse(reason: str) -> NoReturn:
    os.write(_JOB_DESCRIPTOR, json.dumps({"error": reason}).encode())
    sys.exit(1)


def launch() -> NoReturn:
    global _stub_pid
    _stub_pid = os.getpid()
    for descriptor in _JOB_DESCRIPTOR, _REQUESTS_DESCRIPTOR:
        os.set_inheritable(descriptor, False)
        os.set_blocking(descriptor, True)
    with open(_JOB_DESCRIPTOR, "rb", closefd=False) as daemon:
        job = json.loads(daemon.readline())
    reason = refusal(job)
    if reason:
        _refuse(reason)

    os.environ[_MODEL_VARIABLE] = json.dumps(
        {key: job[key] for key in ("directory", "version", "saved_code", "verbose")}
    )
    prepare()
    imported = None if job["runtime"] else _import_model(job)
    try:
        load_api()
    except ImportError as error:
        _refuse(f"{sys.executable} cannot run a model: {error}")
    from tensorduct._triton.main import main

    main(job, imported, restore_settings)
