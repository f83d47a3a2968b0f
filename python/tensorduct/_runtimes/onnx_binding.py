"""Runs a session through its I/O binding, which can write to our memory, and can carry BF16."""

import ctypes
from typing import Any

import numpy as np

from .._values.datatypes import BF16, Array, dtype_of
from .batching import Arrays

_ONNX_BFLOAT16 = 16  # in TensorProto.DataType
_MOST_KEPT = 32


def _address(array: Array) -> int:
    address: int = array.__array_interface__["data"][0]
    return address


class Binder:
    """A binding has only addresses, so it keeps no array alive.

    Callers' tensors come back in the same few blocks. A binding is kept for those, since a large run leaves the
    processor's caches cold, and making one then takes 50 µs.
    """

    def __init__(self, session: Any, options: Any, bfloat16: set[str]) -> None:
        self._session = session
        self._options = options
        self._bfloat16 = bfloat16
        # Another provider copies an input to its device when the input is bound.
        self._may_keep = session.get_providers() == ["CPUExecutionProvider"]
        self._kept: dict[tuple[object, ...], Any] = {}  # the least recently used first

    def run(self, inputs: Arrays, names: list[str], targets: Arrays) -> list[Array]:
        """Writes each output that has a target there."""
        places = [(name, _address(array), array.shape) for name, array in (*inputs.items(), *targets.items())]
        key = (*names, *places)
        binding = self._kept.pop(key, None)
        if binding is not None:
            self._session.run_with_iobinding(binding, self._options)
            self._kept[key] = binding
            return [targets[name] for name in names]
        binding = self._bind(inputs, names, targets)
        self._session.run_with_iobinding(binding, self._options)
        values = binding.get_outputs()
        # For an output that is one of the inputs, the library writes nothing, and points to the input.
        outputs = [
            inputs[name] if name in inputs else self._array_of(name, values[index], targets.get(name))
            for index, name in enumerate(names)
        ]
        # A later run would write over any output that the library has allocated.
        if self._may_keep and all(output is targets.get(name) for name, output in zip(names, outputs, strict=True)):
            self._kept[key] = binding
            if len(self._kept) > _MOST_KEPT:
                del self._kept[next(iter(self._kept))]
        return outputs

    def _bind(self, inputs: Arrays, names: list[str], targets: Arrays) -> Any:
        binding = self._session.io_binding()
        for name, array in inputs.items():
            binding.bind_input(name, "cpu", 0, *self._describe(name, array))
        for name in names:
            binding.bind_output(name, "cpu", 0, *(self._describe(name, targets[name]) if name in targets else ()))
        return binding

    def _describe(self, name: str, array: Array) -> tuple[object, tuple[int, ...], int]:
        """The array is in C order, as all that come over a link, and all that a batch is joined from."""
        return _ONNX_BFLOAT16 if name in self._bfloat16 else array.dtype.type, array.shape, _address(array)

    def _array_of(self, name: str, value: Any, target: Array | None) -> Array:
        if target is not None and value.data_ptr() == _address(target):
            return target
        if name in self._bfloat16:
            array: Array = np.empty(value.shape(), dtype_of(BF16))
            ctypes.memmove(_address(array), value.data_ptr(), array.nbytes)
        else:
            array = value.numpy()
        return array
