"""A model's config as a schema, and the difference between the caller's view of a tensor and the model's."""

import math
from collections.abc import Sequence
from typing import Any

from .. import _core
from .._values.datatypes import Array
from .._values.spec import Schema, Spec
from .tensors import SEALED, Tensor

_new = object.__new__


def datatype_of(name: str) -> str:
    return "BYTES" if name == "TYPE_STRING" else name.removeprefix("TYPE_")


def _reshape(array: Array, source: Sequence[int], target: Sequence[int], batched: int) -> Array:
    """Dimensions of any size carry over in order. An array that does not fit is left as it is."""
    free = iter([dim for dim, declared in zip(array.shape[batched:], source, strict=False) if declared == -1])
    shape = [*array.shape[:batched], *(next(free, 1) if dim == -1 else dim for dim in target)]
    return array.reshape(shape) if math.prod(shape) == array.size else array


class Declaration:
    def __init__(self, config: dict[str, Any]) -> None:
        self.max_batch_size: int = config["max_batch_size"]
        self.decoupled = bool(config.get("model_transaction_policy", {}).get("decoupled"))
        self.iterative = bool(config.get("sequence_batching", {}).get("iterative_sequence"))
        self._batched = int(self.max_batch_size > 0)

        def specs(tensors: list[dict[str, Any]]) -> dict[str, Spec]:
            # A model may leave out any output.
            return {
                t["name"]: Spec(
                    datatype_of(t["data_type"]), [-1] * self._batched + t["dims"], optional=t.get("optional", True)
                )
                for t in tensors
            }

        self.schema = Schema(config["name"], specs(config["input"]), specs(config["output"]), self.decoupled)
        self._outputs = self.schema.outputs
        promise = config["parameters"].get("TENSORDUCT_READ_ONLY_INPUTS", {})
        self.read_only_inputs = promise.get("string_value") == "yes"
        if config["backend"] == "onnxruntime" and config["runtime"] != "model.py":
            self.read_only_inputs = True
        self._input_shapes = {t["name"]: (t["dims"], t["reshape"]["shape"]) for t in config["input"] if "reshape" in t}
        self._output_shapes = {
            t["name"]: (t["reshape"]["shape"], t["dims"]) for t in config["output"] if "reshape" in t
        }

    def tensors(self, inputs: dict[str, Any]) -> dict[str, Tensor]:
        """Turns a call's arrays into the model's tensors, in place."""
        for name, array in inputs.items():
            if name in self._input_shapes:
                array = _reshape(array, *self._input_shapes[name], self._batched)
            tensor = inputs[name] = _new(Tensor)  # it needs no check
            tensor._name, tensor._array, tensor._access = name, array, SEALED
        return inputs

    def prepare(self, tensors: list[Tensor], job: _core.Job) -> _core.Reply:
        """Drops, untouched, the outputs that were not requested or not declared."""
        arrays = {}
        for tensor in tensors:
            name, array = tensor._name, tensor._array
            if name in self._outputs:
                if name in self._output_shapes and job.wants(name):
                    array = _reshape(array, *self._output_shapes[name], self._batched)
                arrays[name] = array
        return job.prepare(arrays)
