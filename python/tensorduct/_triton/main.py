"""A model's process. The daemon sends a job on descriptor 3, and may get one answer."""

import importlib
import json
import logging
import os
import signal
import socket
import sys
import threading
from pathlib import Path
from typing import Any, NoReturn

from .._errors import Error
from .._peer import log
from . import bls, sources, utils
from .config import ModelConfig
from .daemon import DESCRIPTOR, connect
from .declaration import Declaration
from .executor import Executor, describe, die
from .readiness import answer_probes
from .server import TritonServer
from .warmup import warm_up

_EXIT_SECONDS = 2.0


def main(modules_dir: str) -> NoReturn:
    """`modules_dir` has triton_python_backend_utils. It goes after the model's own directories."""
    daemon = socket.socket(fileno=3)
    daemon.set_inheritable(False)
    os.set_inheritable(DESCRIPTOR, False)
    connect()
    daemon.setblocking(True)
    job = json.loads(daemon.makefile("rb").readline())
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(levelname)s %(message)s"))
    log.addHandler(handler)
    log.setLevel(logging.DEBUG if job["verbose"] else logging.INFO)
    log.propagate = False
    utils._model_dir = os.path.join(job["directory"], job["version"])
    sys.path += [utils._model_dir, job["directory"], modules_dir]
    sources.watch(job["directory"])

    def answer(**fields: Any) -> None:
        daemon.sendall(json.dumps(fields, default=lambda value: value.tolist()).encode())

    try:
        model_class = _import(job)
        if job["action"] == "auto_complete":
            answer(config=_complete(model_class, job["config"]))
        else:
            _serve(model_class(), job, daemon, answer)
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


def _import(job: dict[str, Any]) -> Any:
    """Under the name VERSION.FILE, so that both plain and relative imports of its neighbours work."""
    stem = Path(job["file"]).relative_to(utils._model_dir).with_suffix("")
    module = importlib.import_module(".".join([job["version"], *stem.parts]))
    if not hasattr(getattr(module, "TritonPythonModel", None), "execute"):
        raise TypeError(f"{job['file']} has no class TritonPythonModel with a method execute")
    return module.TritonPythonModel


def _complete(model_class: Any, config: dict[str, Any]) -> dict[str, Any]:
    if not hasattr(model_class, "auto_complete_config"):
        return config
    completed = model_class.auto_complete_config(ModelConfig(json.dumps(config)))
    if not isinstance(completed, ModelConfig):
        raise TypeError(f"auto_complete_config returned a {type(completed).__name__}, not the ModelConfig")
    return completed.as_dict()


def _serve(model: Any, job: dict[str, Any], daemon: socket.socket, answer: Any) -> None:
    config, instance = job["config"], job["instance"]
    declaration = Declaration(config, job["strict_outputs"])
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
    try:
        warm_up(config["model_warmup"], Path(job["directory"]), declaration, executor)
        answer(loaded=True, has_is_ready=executor.has_readiness())
        if executor.has_readiness():
            answer_probes(daemon, executor)
        if instance["Passive"]:
            stopped = threading.Event()
            signal.signal(signal.SIGTERM, lambda *_: stopped.set())
            stopped.wait()
        else:
            TritonServer(config, declaration, executor).run(job["drain_seconds"])
    finally:
        executor.finalize()
