"""Opens an ONNX Runtime session with a config's settings."""

import os
from typing import Any, TypeAlias

from .._base.errors import invalid, log
from .._base.imports import late
from .settings import Settings, parse_count, parse_switch

_Provider: TypeAlias = tuple[str, dict[str, str]]

_CPU: _Provider = ("CPUExecutionProvider", {})
_PACKAGES = {"OpenVINOExecutionProvider": "onnxruntime-openvino"}  # the others are in onnxruntime-gpu
_GRAPH_LEVELS = {-1: "ORT_ENABLE_BASIC", 1: "ORT_ENABLE_EXTENDED", 2: "ORT_DISABLE_ALL"}
_SESSION_PREFIXES = ("session.", "optimization.", "mlas.")  # of parameters that are the library's own keys
_SHRINKAGE = "memory.enable_memory_arena_shrinkage"
_ONLY_FATAL = 4  # a level of the library's log
# Triton's numbers for the options of the CUDA provider, and the provider's own words.
_CUDA_WORDS = {
    "cudnn_conv_algo_search": {"0": "EXHAUSTIVE", "1": "HEURISTIC", "2": "DEFAULT"},
    "arena_extend_strategy": {"0": "kNextPowerOfTwo", "1": "kSameAsRequested"},
    "do_copy_in_default_stream": {"true": "1", "false": "0"},
    "gpu_mem_limit": {},
}
_TENSORRT_NAMES = {"max_workspace_size_bytes": "trt_max_workspace_size"} | {
    name: f"trt_{name}" for name in ("int8_calibration_table_name", "int8_use_native_calibration_table")
}


def operator_libraries(config: dict[str, Any]) -> list[str]:
    libraries: list[str] = config.get("model_operations", {}).get("op_library_filename", [])
    return libraries


def open_session(settings: Settings) -> Any:
    """Loads the model by its path, so that external data is found beside it."""
    path = os.path.join(settings.file, "model.onnx") if os.path.isdir(settings.file) else settings.file
    options, providers = _session_options(settings), _available(providers_for(settings))
    try:
        for library in operator_libraries(settings.config):
            options.register_custom_ops_library(library)
        session = late("onnxruntime").InferenceSession(path, options, providers)
    except Exception as error:  # the library's errors have no base class of their own
        raise invalid(f"ONNX Runtime cannot load {path!r}: {error}") from None
    session.disable_fallback()  # a run that fails must not move the model to the CPU for good
    return session


def run_options(settings: Settings) -> Any:
    options = late("onnxruntime").RunOptions()
    options.log_severity_level = _ONLY_FATAL  # a run's error goes to its caller
    # This is the default. Left unsaid, it costs each run with a binding a C++ exception, or 40 µs.
    options.add_run_config_entry("gpu_graph_id", "0")
    if _SHRINKAGE in settings.parameters:
        options.add_run_config_entry(_SHRINKAGE, settings.parameters[_SHRINKAGE])
    return options


def _session_options(settings: Settings) -> Any:
    ort = late("onnxruntime")
    options = ort.SessionOptions()
    options.intra_op_num_threads = _thread_count(settings, "intra_op_thread_count")
    options.inter_op_num_threads = _thread_count(settings, "inter_op_thread_count")
    mode = settings.count("execution_mode")
    if mode > 1:
        raise invalid(f"execution_mode is {mode}, not 0 (sequential) or 1 (parallel)")
    options.execution_mode = ort.ExecutionMode.ORT_PARALLEL if mode else ort.ExecutionMode.ORT_SEQUENTIAL
    level = settings.config["optimization"].get("graph", {}).get("level")
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, _GRAPH_LEVELS.get(level, "ORT_ENABLE_ALL"))
    for parameter, option in ("enable_mem_arena", "enable_cpu_mem_arena"), ("enable_mem_pattern", "enable_mem_pattern"):
        if parameter in settings.parameters:
            setattr(options, option, settings.switch(parameter))
    # Between runs, the cores are for the steps before and after this model.
    entries = {"session.force_spinning_stop": "1"}
    entries.update(item for item in settings.parameters.items() if item[0].startswith(_SESSION_PREFIXES))
    for key, value in entries.items():
        options.add_session_config_entry(key, value)
    return options


def _thread_count(settings: Settings, name: str) -> int:
    """Each instance is a process, so Triton's global pool can only set each instance's own counts."""
    flags = settings.backend_config
    if parse_switch("enable-global-threadpool", flags.get("enable-global-threadpool", "false")):
        return parse_count(name, flags.get(name, "0")) or settings.share_of_cores()
    return settings.count(name) or settings.share_of_cores()


def providers_for(settings: Settings) -> list[_Provider]:
    """Returns the execution providers that the config asks for, best first."""
    accelerators = settings.config["optimization"].get("execution_accelerators", {})
    providers = []
    if settings.gpu is not None:
        providers += _gpu_providers(settings, accelerators.get("gpu_execution_accelerator", []))
    for accelerator in accelerators.get("cpu_execution_accelerator", []):
        if accelerator["name"] != "openvino":
            raise invalid(f"cpu_execution_accelerator {accelerator['name']!r} is not known; there is only 'openvino'")
        providers.append(("OpenVINOExecutionProvider", {}))
    return [*providers, _CPU]


def _gpu_providers(settings: Settings, accelerators: list[dict[str, Any]]) -> list[_Provider]:
    device = {"device_id": str(settings.gpu)}
    cuda = {name: value for name, value in settings.parameters.items() if name in _CUDA_WORDS}
    providers = []
    for accelerator in accelerators:
        if accelerator["name"] == "tensorrt":
            providers.append(("TensorrtExecutionProvider", _tensorrt_options(accelerator["parameters"]) | device))
        elif accelerator["name"] == "cuda":
            cuda.update(accelerator["parameters"])
        else:
            raise invalid(f"gpu_execution_accelerator {accelerator['name']!r} is neither 'tensorrt' nor 'cuda'")
    options = {name: _CUDA_WORDS.get(name, {}).get(value.lower(), value) for name, value in cuda.items()}
    return [*providers, ("CUDAExecutionProvider", options | device)]


def _tensorrt_options(parameters: dict[str, str]) -> dict[str, str]:
    options = {}
    for name, value in parameters.items():
        if name == "precision_mode":
            if value not in ("FP32", "FP16", "BF16", "INT8"):
                raise invalid(f"precision_mode is {value!r}, not FP32, FP16, BF16 or INT8")
            if value != "FP32":
                options[f"trt_{value.lower()}_enable"] = "True"
        elif name.startswith("trt_") or name in _TENSORRT_NAMES:
            option = _TENSORRT_NAMES.get(name, name)
            is_switch = option.endswith(("_enable", "_use_native_calibration_table"))
            options[option] = str(parse_switch(name, value)) if is_switch else value
        else:
            raise invalid(f"the tensorrt accelerator has no parameter {name!r}")
    return options


def _available(providers: list[_Provider]) -> list[_Provider]:
    present = late("onnxruntime").get_available_providers()
    for name, _ in providers:
        if name not in present:
            package = _PACKAGES.get(name, "onnxruntime-gpu")
            log.warning("the model runs without %s; install %s in place of onnxruntime", name, package)
    return [provider for provider in providers if provider[0] in present]
