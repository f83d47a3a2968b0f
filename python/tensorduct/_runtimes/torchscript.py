"""Runs a TorchScript module, with Triton's rules for the names of its tensors."""

import re
import sys
import warnings
from collections.abc import Collection
from typing import Any

import numpy as np

from .._base.errors import Code, Error, invalid, log
from .._base.imports import late
from .._values.datatypes import BF16, NAMES, Array, dtype_of, parse_datatype
from .batching import Arrays
from .model import Allocate, RuntimeModel, decode_text, encode_text
from .settings import Settings
from .signature import Signature

_INDEXED = re.compile(r"(?:(?!__).)*__([0-9]+)")
_DICTIONARY = "Dict[str, Tensor]"
# Switches of the whole process, and the functions of torch._C that set them.
_JIT_SWITCHES = {
    "ENABLE_JIT_EXECUTOR": "_jit_set_profiling_executor",
    "ENABLE_JIT_PROFILING": "_jit_set_profiling_mode",
    "ENABLE_TENSOR_FUSER": "_jit_set_texpr_fuser_enabled",
}


def check_config(settings: Settings) -> None:
    signature = Signature(settings.config)
    if not settings.config["input"] or not settings.config["output"]:
        raise invalid("a TorchScript model's config must list its inputs and outputs, which the file does not state")
    for port in *signature.inputs.values(), *signature.outputs.values():
        if port.optional:
            raise invalid(f"{port} is optional, which an input of a TorchScript model cannot be")
        if port.datatype == "BYTES" and port.shape is not None and len(port.shape) != 1:
            raise invalid(
                f"{port} is a List[str] to TorchScript, so it must have one dimension, counting the batch axis"
            )
    if signature.state_outputs and _indices(signature.outputs) is None:
        raise invalid(f"with a state, every output must be named NAME__INDEX, but they are {list(signature.outputs)}")


def _indices(names: Collection[str]) -> list[int] | None:
    """Returns None unless every name has the form NAME__INDEX."""
    matches = [match for match in map(_INDEXED.fullmatch, names) if match]
    return [int(match[1]) for match in matches] if len(matches) == len(names) else None


def _argument_order(signature: Signature, arguments: list[Any]) -> list[str] | None:
    """Returns the input for each argument of `forward`, or None if its one argument is a dictionary of them all."""
    if [argument.type.annotation_str for argument in arguments] == [_DICTIONARY]:
        return None
    inputs, names = list(signature.inputs), [argument.name for argument in arguments]
    if len(inputs) != len(names):
        raise invalid(f"forward takes the arguments {names}, but the config has the inputs {inputs}")
    indices = _indices(inputs)
    if set(inputs) == set(names):
        order = names
    elif indices is None:
        order = inputs
    elif sorted(indices) == list(range(len(inputs))):
        order = [name for _, name in sorted(zip(indices, inputs, strict=True))]
    else:
        raise invalid(f"the inputs {inputs} must have each index from 0 to {len(inputs) - 1} once")
    for name, argument in zip(order, arguments, strict=True):
        port, kind = signature.inputs[name], argument.type.annotation_str
        needed = "List[str]" if port.datatype == "BYTES" else "Tensor"
        if kind not in (needed, f"Optional[{needed}]"):
            raise invalid(f"{port} is a {needed}, but forward's argument {argument.name!r} is a {kind}")
    return order


def _loader(torch: Any) -> Any:
    """TorchScript is deprecated, and torch 2.16 has its loader only under a private name."""
    for holder in torch.jit, getattr(torch.jit, "_serialization", None):
        if holder is not None and hasattr(holder, "load"):
            return holder.load
    raise invalid(
        f"torch {torch.__version__} cannot load TorchScript; run: {sys.executable} -m pip install torch==2.16.0"
    )


class TorchScriptModel(RuntimeModel):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        check_config(settings)
        # The module may keep something for each slot of a sequence's batch.
        self.may_run_again = "sequence_batching" not in settings.config
        self._torch = late("torch")
        self._configure(settings)
        self._device = self._device_for(settings)
        self._module = self._load(settings)
        self._order = _argument_order(self.signature, self._module.forward.schema.arguments[1:])
        outputs = self.signature.outputs
        self._output_indices = dict(zip(outputs, _indices(outputs) or range(len(outputs)), strict=True))
        self._mode = self._torch.no_grad if settings.switch("INFERENCE_MODE") is False else self._torch.inference_mode
        self._optimized = not settings.switch("DISABLE_OPTIMIZED_EXECUTION")
        self._cleans_cache = settings.switch("ENABLE_CACHE_CLEANING")

    def _configure(self, settings: Settings) -> None:
        torch = self._torch
        torch.set_num_threads(settings.count("INTRA_OP_THREAD_COUNT") or settings.share_of_cores())
        torch.set_num_interop_threads(settings.count("INTER_OP_THREAD_COUNT") or settings.share_of_cores())
        torch.backends.cudnn.enabled = not settings.switch("DISABLE_CUDNN")
        for parameter, setter in _JIT_SWITCHES.items():
            if parameter in settings.parameters:
                getattr(torch._C, setter)(settings.switch(parameter))
        if settings.switch("ENABLE_WEIGHT_SHARING"):
            log.warning("ENABLE_WEIGHT_SHARING has no effect: each instance is a process")

    def _device_for(self, settings: Settings) -> str:
        """Returns where the inputs go. Those of a KIND_MODEL instance go to the first GPU, as on Triton."""
        if (settings.gpu is not None or settings.places_itself) and self._torch.cuda.is_available():
            return f"cuda:{settings.gpu or 0}"
        if settings.gpu is not None:
            log.warning("the model runs on the CPU, since this torch cannot use CUDA")
        return "cpu"

    def _load(self, settings: Settings) -> Any:
        load = _loader(self._torch)
        keeps_devices = settings.places_itself and self._device != "cpu"
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*torch.jit.load")  # its advice is for the file's author
                module = load(settings.file, map_location=None if keeps_devices else self._device)
        except (RuntimeError, ValueError) as error:
            raise invalid(
                f"torch cannot load {settings.file!r} as TorchScript, which torch.jit.save writes and torch.save "
                f"does not: {error}"
            ) from None
        if not hasattr(module, "forward"):
            raise invalid(f"the module in {settings.file!r} has no method forward")
        return module.eval()

    def run(self, inputs: Arrays, names: list[str], allocate: Allocate | None) -> list[Array]:
        with self._mode(), self._torch.jit.optimized_execution(self._optimized):
            values = {name: self._value_of(name, array) for name, array in inputs.items()}
            arguments = [values] if self._order is None else [values[name] for name in self._order]
            try:
                result = self._module.forward(*arguments)
            except Exception as error:
                raise Error(Code.INTERNAL, str(error)) from None
            is_several = isinstance(result, tuple) or (isinstance(result, list) and not _is_text(result))
            outputs = [self._output(name, result if is_several else [result]) for name in names]
        if self._cleans_cache and self._device != "cpu":
            self._torch.cuda.empty_cache()
        return outputs

    def _value_of(self, name: str, array: Array) -> Any:
        datatype = self.signature.inputs[name].datatype
        if datatype == "BYTES":
            return decode_text(name, array).tolist()
        # A module may write to its inputs, and a failed run must leave a state as it was.
        if not array.flags.writeable or self.signature.inputs[name].noun != "input":
            array = array.copy()
        if datatype == "BF16":
            return self._torch.from_numpy(np.asarray(array).view(np.int16)).view(self._torch.bfloat16).to(self._device)
        return self._torch.from_numpy(array).to(self._device)

    def _output(self, name: str, results: Any) -> Array:
        port, index = self.signature.outputs[name], self._output_indices[name]
        if index >= len(results):
            raise Error(Code.INTERNAL, f"{port} is result {index} of forward, which returned only {len(results)}")
        value = results[index]
        datatype = self._datatype_of(value)
        if datatype != port.datatype:
            raise Error(Code.INTERNAL, f"{port} is {port.datatype} in the config, but forward returned {datatype}")
        if datatype == "BYTES":
            return encode_text(np.array(value, object))
        if datatype == "BF16":
            array: Array = value.view(self._torch.int16).numpy(force=True).view(dtype_of(BF16))
        else:
            array = value.numpy(force=True)
        return array.reshape(1) if array.ndim == 0 else array

    def _datatype_of(self, value: Any) -> str:
        if _is_text(value):
            return "BYTES"
        if not isinstance(value, self._torch.Tensor):
            return f"a {type(value).__name__}"
        try:
            return NAMES[parse_datatype(value.dtype)]
        except Error:
            return str(value.dtype)


def _is_text(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(element, str) for element in value)
