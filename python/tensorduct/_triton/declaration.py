"""A model's config as a schema, and the difference between the caller's view of a tensor and the model's."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from .._call import Call
from .._datatypes import Array
from .._encode import Encoder, Part
from .._errors import Error, wrong_output
from .._express import express
from .._peer import log
from .._spec import Schema, Spec, SpecList
from .tensors import SEALED, Tensor


def datatype_of(name: str) -> str:
    return "BYTES" if name == "TYPE_STRING" else name.removeprefix("TYPE_")


class _LenientOutputs(SpecList):
    """Lets an output depart from the config, as Triton does, with one warning for each."""

    def __init__(self, model: str, specs: Mapping[str, Spec]) -> None:
        super().__init__(model, "output", specs)
        self._warned: set[str] = set()

    def check(self, name: str, code: int, shape: tuple[int, ...]) -> None:
        try:
            super().check(name, code, shape)
        except Error as error:
            if name not in self._warned:
                self._warned.add(name)
                log.warning("output %r departs from the config, and is sent as it is: %s", name, error)


def _reshape(array: Array, source: Sequence[int], target: Sequence[int], batched: int) -> Array:
    """Dimensions of any size carry over in order. An array that does not fit is left as it is."""
    free = iter([dim for dim, declared in zip(array.shape[batched:], source, strict=False) if declared == -1])
    shape = [*array.shape[:batched], *(next(free, 1) if dim == -1 else dim for dim in target)]
    return array.reshape(shape) if math.prod(shape) == array.size else array


class Declaration:
    def __init__(self, config: dict[str, Any], strict_outputs: bool) -> None:
        self.max_batch_size: int = config["max_batch_size"]
        self.decoupled = bool(config.get("model_transaction_policy", {}).get("decoupled"))
        self._batched = int(self.max_batch_size > 0)

        def specs(tensors: list[dict[str, Any]]) -> dict[str, Spec]:
            # A model may leave out any output.
            return {
                t["name"]: Spec(
                    datatype_of(t["data_type"]), [-1] * self._batched + t["dims"], optional=t.get("optional", True)
                )
                for t in tensors
            }

        outputs = specs(config["output"])
        self.schema = Schema(config["name"], specs(config["input"]), outputs, self.decoupled)
        promise = config["parameters"].get("TENSORDUCT_READ_ONLY_INPUTS", {})
        self.schema.read_only = promise.get("string_value") == "yes"
        self._encoder = Encoder(self.schema.outputs if strict_outputs else _LenientOutputs(config["name"], outputs))
        self._input_shapes = {t["name"]: (t["dims"], t["reshape"]["shape"]) for t in config["input"] if "reshape" in t}
        self._output_shapes = {
            t["name"]: (t["reshape"]["shape"], t["dims"]) for t in config["output"] if "reshape" in t
        }

    def tensors(self, inputs: dict[str, Any]) -> dict[str, Tensor]:
        """Turns a call's arrays into the model's tensors, in place."""
        for name, array in inputs.items():
            if name in self._input_shapes:
                array = _reshape(array, *self._input_shapes[name], self._batched)
            tensor = inputs[name] = Tensor.__new__(Tensor)  # it needs no check
            tensor._name, tensor._array, tensor._access = name, array, SEALED
        return inputs

    def encode(self, tensors: list[Tensor], call: Call) -> list[Part]:
        """Drops, untouched, the outputs that were not requested or not declared."""
        arrays, peer = {}, call._peer
        for tensor in tensors:
            name, array = tensor._name, tensor._array
            if name in call._plan.outputs:
                shapes = self._output_shapes.get(name)
                arrays[name] = _reshape(array, *shapes, self._batched) if shapes else array
        if express and (usual := express.encode(self._encoder, arrays, peer.endpoint, peer.heap)):
            return usual
        parts: list[Part] = []
        try:
            for name, array in arrays.items():
                self._encoder.add(parts, name, array, call._alloc)
        except Error as error:
            raise wrong_output(error) from None
        return parts
