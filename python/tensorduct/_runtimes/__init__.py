"""ONNX Runtime and TorchScript, as Triton Python models. A job is what the daemon has sent the process."""

from typing import Any

from .model import RuntimeModel
from .onnx_graph import complete_config, inspect_graph
from .onnx_model import OnnxModel
from .settings import Settings
from .torchscript import TorchScriptModel, check_config


def load(job: dict[str, Any]) -> RuntimeModel:
    model_class = OnnxModel if job["runtime"] == "onnxruntime" else TorchScriptModel
    return model_class(Settings(job))


def complete(job: dict[str, Any]) -> dict[str, Any]:
    """Returns the config with what the model's file adds to it."""
    settings = Settings(job)
    return complete_config(settings) if job["runtime"] == "onnxruntime" else settings.config


def inspect(job: dict[str, Any]) -> dict[str, Any]:
    """Is `complete`, with those checks of `load` that run no code of the model's. Loading TorchScript may run some."""
    settings = Settings(job)
    if job["runtime"] == "onnxruntime":
        return inspect_graph(settings, may_complete=job["action"] == "auto_complete")
    check_config(settings)
    return settings.config
