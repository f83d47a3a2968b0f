"""A model's process, once scripts/_tensorduct_launcher has read its job and imported the model.

It answers on the job's descriptor. The daemon shuts its own side of that to ask the process to stop.
"""

# The standard library imports the marked module at its first use, when a model's may be in the way.
import ast  # noqa: F401
import json
import os
import select
import socket
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

from .._base import settings
from .._base.errors import Error, log
from .._base.imports import late
from .._serving.sigterm import on_sigterm
from . import bls, logs, utils
from .added_inputs import AddedInputs
from .config import ModelConfig
from .daemon import connect
from .declaration import Declaration
from .executor import Executor, describe, die
from .readiness import answer_probes
from .server import open_server, serve
from .warmup import warm_up

_JOB_DESCRIPTOR = 3
_EXIT_SECONDS = 2.0
_RUNTIMES = "tensorduct._runtimes"


def attach(model_dir: str, socket_path: str, verbose: bool, stub_pid: int) -> None:
    """Makes the API work, in the model's process or in a child of it."""
    logs.write_directly(verbose)
    utils._model_dir = model_dir
    settings.supervisor_socket = socket_path
    if os.getpid() == stub_pid:
        connect()


def main(
    job: dict[str, Any], imported: ModuleType | BaseException | None, restore_settings: Callable[[], None]
) -> NoReturn:
    """`imported` is the model's module, or what its import raised. It is None for one of our own runtimes."""
    daemon = socket.socket(fileno=_JOB_DESCRIPTOR)
    daemon.setblocking(True)

    def answer(**fields: Any) -> None:
        daemon.sendall(json.dumps(fields, default=lambda value: value.tolist()).encode())

    try:
        if job["action"] != "auto_complete":
            model = late(_RUNTIMES).load(job) if imported is None else _class_of(imported, job)()
            _serve(model, job, daemon, answer, restore_settings)
        elif imported is None:
            answer(config=late(_RUNTIMES).complete(job))
        else:
            answer(config=_complete(_class_of(imported, job), job["config"]))
    except Exception as error:
        text = str(error) if isinstance(error, Error) else describe(error)
        log.error("%s", text)
        answer(error=text)
        os._exit(1)
    except BaseException as error:
        die(error)
    # An ordinary exit runs atexit and closes files, but would wait for ever for a thread that the model has left.
    limit = threading.Timer(0 if job["action"] == "auto_complete" else _EXIT_SECONDS, os._exit, [0])
    limit.daemon = True
    limit.start()
    sys.exit()


def _class_of(module: ModuleType | BaseException, job: dict[str, Any]) -> Any:
    if isinstance(module, BaseException):
        raise module
    if not hasattr(getattr(module, "TritonPythonModel", None), "execute"):
        raise TypeError(f"{job['backend_file'] or job['file']} has no class TritonPythonModel with a method execute")
    return module.TritonPythonModel


def _complete(model_class: Any, config: dict[str, Any]) -> dict[str, Any]:
    if not hasattr(model_class, "auto_complete_config"):
        return config
    completed = model_class.auto_complete_config(ModelConfig(json.dumps(config)))
    if not isinstance(completed, ModelConfig):
        raise TypeError(f"auto_complete_config returned a {type(completed).__name__}, not the ModelConfig")
    return completed.as_dict()


def _serve(
    model: Any, job: dict[str, Any], daemon: socket.socket, answer: Any, restore_settings: Callable[[], None]
) -> None:
    config, instance = job["config"], job["instance"]
    declaration = Declaration(config)
    added = AddedInputs(config, job["directory"])
    bls.own_names = {(config["name"], version): declaration.decoupled for version in job["sole_versions"] or ()}
    if hasattr(model, "initialize"):
        model.initialize(
            {
                "model_config": json.dumps(config),
                "model_repository": job["directory"],
                "model_version": job["version"],
                "model_name": config["name"],
                "model_instance_name": instance["Name"],
                "model_instance_kind": instance["Kind"],
                "model_instance_device_id": str(instance["Device"]),
            }
        )
    executor = Executor(model, declaration, instance["Name"])
    if job["runtime"]:
        executor.answer_job = model.answer_job
    try:
        warm_up(config["model_warmup"], job["directory"], declaration, added, executor)
        restore_settings()
        answer(loaded=True, has_is_ready=executor.has_readiness())
        if executor.has_readiness():
            answer_probes(daemon, executor)
        if instance["Passive"]:
            stopped = threading.Event()
            _on_stop_request(daemon, stopped.set)
            with on_sigterm(stopped.set):
                stopped.wait()
        else:
            with open_server(config, declaration, job["strict_outputs"], job["drain_seconds"]) as server:
                _on_stop_request(daemon, server.stop)
                serve(server, config, declaration, added, executor)
    finally:
        executor.finalize()


def _on_stop_request(daemon: socket.socket, stop: Callable[[], None]) -> None:
    """The request is no signal, since the model may have handlers of its own."""

    def watch() -> None:
        hangup = select.poll()
        hangup.register(daemon, select.POLLRDHUP)
        hangup.poll()
        stop()

    threading.Thread(target=watch, name="tensorduct stop", daemon=True).start()
