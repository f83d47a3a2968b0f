"""Runs an ONNX graph."""

import contextlib
import ctypes
from typing import Any

import numpy as np

from .._base.errors import Code, Error
from .._base.imports import late
from .._values.datatypes import BF16, Array, dtype_of
from .batching import Arrays
from .model import Allocate, RuntimeModel, decode_text, encode_text
from .onnx_forecast import Forecast, Shapes
from .onnx_graph import Graph, validate
from .onnx_session import open_session, run_options
from .settings import Settings

_ONNX_BFLOAT16 = 16  # in TensorProto.DataType


class OnnxModel(RuntimeModel):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._session = open_session(settings)
        # The session's Python wrapper repeats the library's checks, which costs half as much as a small graph's run.
        self._run = getattr(self._session, "_sess", self._session).run
        self._options = run_options(settings)
        graph = Graph(self._session)
        validate(self.signature, graph)
        self._forecast = Forecast(graph, self.signature)

        inputs, outputs = self.signature.inputs, self.signature.outputs
        graph_inputs = graph.inputs | graph.initializers
        self._scalar_inputs = {name for name in inputs if not graph_inputs[name].dims}
        self._text_inputs = {name for name, port in inputs.items() if port.datatype == "BYTES"}
        self._scalar_outputs = {name: port.shape for name, port in outputs.items() if not graph.outputs[name].dims}
        self._text_outputs = {name for name, port in outputs.items() if port.datatype == "BYTES"}
        self._bfloat16 = {port.name for port in (*inputs.values(), *outputs.values()) if port.datatype == "BF16"}

    def run(self, inputs: Arrays, names: list[str], allocate: Allocate | None) -> list[Array]:
        if not names:  # which the library would take for all
            return []
        if self._scalar_inputs or self._text_inputs:
            inputs = {name: self._adapt_input(name, array) for name, array in inputs.items()}
        if allocate is None or self._text_inputs:  # the library binds no strings
            outputs = self._fetch(inputs, names)
        else:
            outputs = self._place(inputs, names, allocate)
        if self._scalar_outputs or self._text_outputs:
            outputs = [self._adapt_output(name, array) for name, array in zip(names, outputs, strict=True)]
        return outputs

    def _adapt_input(self, name: str, array: Array) -> Array:
        if name in self._text_inputs:
            array = decode_text(name, array)
        return array.reshape(()) if name in self._scalar_inputs else array

    def _adapt_output(self, name: str, array: Array) -> Array:
        if name in self._text_outputs:
            array = encode_text(array)
        shape = self._scalar_outputs.get(name)
        return array.reshape(shape) if shape is not None and array.ndim == 0 else array

    def _place(self, inputs: Arrays, names: list[str], allocate: Allocate) -> list[Array]:
        """Runs a lone request, with the outputs that can be foreseen in the caller's memory."""
        key = self._forecast.key(inputs, names)
        foreseen = self._forecast.recall(key)
        if foreseen is None:
            foreseen = self._forecast.derive(inputs, names)
        elif not foreseen:
            return self._fetch(inputs, names)
        outputs = None
        with contextlib.suppress(Error):  # if the cause is not the forecast, the next run has it too
            targets = self._targets(foreseen, allocate)
            outputs = self._fetch(inputs, names, targets)
        if outputs is None:
            outputs = self._fetch(inputs, names)
        self._forecast.learn(key, foreseen, dict(zip(names, outputs, strict=True)))
        return outputs

    def _targets(self, foreseen: Shapes, allocate: Allocate) -> Arrays:
        arrays = {name: allocate(shape, self._forecast.dtypes[name]) for name, shape in foreseen.items()}
        return {name: array for name, array in arrays.items() if array is not None}

    def _fetch(self, inputs: Arrays, names: list[str], targets: Arrays | None = None) -> list[Array]:
        try:
            if targets or self._bfloat16:
                return self._fetch_values(inputs, names, targets or {})
            outputs: list[Array] = self._run(names, inputs, self._options)
            return outputs
        except Exception as error:  # the library's errors have no base class of their own
            code = Code.INVALID_ARGUMENT if type(error).__name__ == "InvalidArgument" else Code.INTERNAL
            raise Error(code, str(error)) from None

    def _fetch_values(self, inputs: Arrays, names: list[str], targets: Arrays) -> list[Array]:
        """Goes through the library's own tensors, which can stand on our memory, and can be BF16."""
        binding = self._session.io_binding()
        for name, array in inputs.items():
            binding.bind_ortvalue_input(name, self._value_over(name, array))
        for name in names:
            if name in targets:
                binding.bind_ortvalue_output(name, self._value_over(name, targets[name]))
            else:
                binding.bind_output(name)
        self._session.run_with_iobinding(binding, self._options)
        values = binding.get_outputs()
        return [self._array_of(name, values[index], targets.get(name)) for index, name in enumerate(names)]

    def _value_over(self, name: str, array: Array) -> Any:
        value_class = late("onnxruntime").OrtValue
        if name in self._bfloat16:
            return value_class.ortvalue_from_numpy_with_onnx_type(np.asarray(array).view(np.uint16), _ONNX_BFLOAT16)
        return value_class.ortvalue_from_numpy(array)

    def _array_of(self, name: str, value: Any, target: Array | None) -> Array:
        # The library leaves a target unwritten if the output is one of the graph's inputs.
        if target is not None and value.data_ptr() == target.__array_interface__["data"][0]:
            return target
        if name not in self._bfloat16:
            array: Array = value.numpy()
            return array
        array = np.empty(value.shape(), dtype_of(BF16))
        ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
        return array
