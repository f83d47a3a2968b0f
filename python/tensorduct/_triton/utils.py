"""All that a model imports as triton_python_backend_utils."""

import enum
import logging
import struct
from typing import Any

import numpy as np

from .._base.errors import Error
from .._values.arrays import encode_strings
from .._values.datatypes import BF16, BYTES, NAMES, Array, code_of_dtype, dtype_of
from .arguments import Text, text
from .bls import ResponseIterator as ResponseIterator
from .bls import is_model_ready as is_model_ready
from .bls import load_model as load_model
from .bls import unload_model as unload_model
from .config import ModelConfig as ModelConfig
from .messages import InferenceResponse as InferenceResponse
from .messages import TritonError as TritonError
from .metrics import Metric as Metric
from .metrics import MetricFamily as MetricFamily
from .requests import COMPLETE_FINAL
from .requests import InferenceRequest as InferenceRequest
from .requests import InferenceResponseSender as InferenceResponseSender
from .requests import InferenceTrace as InferenceTrace
from .requests import PreferredMemory as PreferredMemory
from .tensors import Tensor as Tensor
from .tensors import TritonModelException as TritonModelException
from .tensors import as_bytes_elements

TRITONSERVER_REQUEST_FLAG_SEQUENCE_START = 1
TRITONSERVER_REQUEST_FLAG_SEQUENCE_END = 2
TRITONSERVER_RESPONSE_COMPLETE_FINAL = COMPLETE_FINAL
TRITONSERVER_REQUEST_RELEASE_ALL = 1
TRITONSERVER_REQUEST_RELEASE_RESCHEDULE = 2
TRITONSERVER_MEMORY_CPU = 0
TRITONSERVER_MEMORY_GPU = 2

_NUMPY_TYPES: dict[int, Any] = {code: dtype_of(code).type for code in NAMES if code != BF16} | {1: bool}
TRITON_STRING_TO_NUMPY = {
    f"TYPE_{'STRING' if code == BYTES else NAMES[code]}": kind for code, kind in _NUMPY_TYPES.items()
}

_model_dir = ""  # the version's, once a model is being loaded


def get_model_dir() -> str:
    return _model_dir


def _sought(name: Text) -> str:
    """Any value that is not text is simply not found."""
    return text(name, "name") if isinstance(name, Text) else name


def get_input_tensor_by_name(inference_request: InferenceRequest, name: Text) -> Tensor | None:
    return inference_request._inputs.get(name if type(name) is str else _sought(name))


def get_output_tensor_by_name(inference_response: InferenceResponse, name: Text) -> Tensor | None:
    return next((tensor for tensor in inference_response.output_tensors() if tensor.name() == _sought(name)), None)


def get_input_config_by_name(model_config: dict[str, Any], name: Text) -> dict[str, Any] | None:
    return next((tensor for tensor in model_config.get("input", ()) if tensor["name"] == _sought(name)), None)


def get_output_config_by_name(model_config: dict[str, Any], name: Text) -> dict[str, Any] | None:
    return next((tensor for tensor in model_config.get("output", ()) if tensor["name"] == _sought(name)), None)


def using_decoupled_model_transaction_policy(model_config: dict[str, Any]) -> bool:
    return bool(model_config.get("model_transaction_policy", {}).get("decoupled"))


def triton_string_to_numpy(triton_type_string: str) -> Any:
    return TRITON_STRING_TO_NUMPY[triton_type_string]


def triton_to_numpy_type(data_type: int) -> Any:
    return _NUMPY_TYPES.get(data_type)


def numpy_to_triton_type(data_type: Any) -> int | None:
    try:
        code = code_of_dtype(np.dtype(data_type))
    except (Error, TypeError):
        return None
    return None if code == BF16 else code


def serialize_byte_tensor(input_tensor: Array) -> bytes | tuple[()] | None:
    if input_tensor.size == 0:
        return ()
    return encode_strings(as_bytes_elements(input_tensor)) if input_tensor.dtype.kind in "OS" else None


def deserialize_bytes_tensor(encoded_tensor: Any) -> Array:
    data, at = bytes(encoded_tensor), 0
    elements: list[bytes] = []
    while at < len(data):
        (size,) = struct.unpack_from("<I", data, at)
        elements += struct.unpack_from(f"{size}s", data, at + 4)
        at += 4 + size
    return np.array(elements, dtype=object)


class _Level(enum.Enum):
    VERBOSE = logging.DEBUG
    INFO = logging.INFO
    WARNING = logging.WARNING
    ERROR = logging.ERROR


class Logger:
    LogLevel = _Level
    VERBOSE, INFO, WARNING, ERROR = _Level

    @staticmethod
    def log(message: Text, level: _Level = _Level.INFO) -> None:
        if not isinstance(level, _Level):
            raise TypeError("level must be one of Logger's levels")
        logging.getLogger("tensorduct").log(level.value, "%s", text(message, "message"))

    @staticmethod
    def log_verbose(message: Text) -> None:
        Logger.log(message, _Level.VERBOSE)

    @staticmethod
    def log_info(message: Text) -> None:
        Logger.log(message, _Level.INFO)

    @staticmethod
    def log_warn(message: Text) -> None:
        Logger.log(message, _Level.WARNING)

    @staticmethod
    def log_error(message: Text) -> None:
        Logger.log(message, _Level.ERROR)
