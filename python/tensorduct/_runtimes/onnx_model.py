"""Runs an ONNX graph."""

from .._base.errors import Code, Error
from .._values.datatypes import Array
from .batching import Arrays
from .model import Allocate, RuntimeModel, decode_text, encode_text
from .onnx_binding import Binder
from .onnx_forecast import Forecast, Shapes
from .onnx_graph import Graph, validate
from .onnx_session import open_session, run_options
from .settings import Settings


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
        self._binder = Binder(self._session, self._options, self._bfloat16)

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
        recalled = self._forecast.recall(key)
        if recalled is not None and not recalled:
            return self._fetch(inputs, names)
        foreseen = recalled or self._forecast.derive(inputs, names)
        try:
            outputs = self._fetch(inputs, names, self._targets(foreseen, allocate))
            if recalled:
                return outputs
        except Error:
            if not foreseen:
                raise
            outputs = self._fetch(inputs, names)  # which fails too, unless the forecast was the cause
        self._forecast.learn(key, foreseen, dict(zip(names, outputs, strict=True)))
        return outputs

    def _targets(self, foreseen: Shapes, allocate: Allocate) -> Arrays:
        targets = {}
        for name, shape in foreseen.items():
            array = allocate(shape, self._forecast.dtypes[name])
            if array is not None:
                targets[name] = array
        return targets

    def _fetch(self, inputs: Arrays, names: list[str], targets: Arrays | None = None) -> list[Array]:
        try:
            if targets or self._bfloat16:
                return self._binder.run(inputs, names, targets or {})
            outputs: list[Array] = self._run(names, inputs, self._options)
            return outputs
        except Exception as error:  # the library's errors have no base class of their own
            code = Code.INVALID_ARGUMENT if type(error).__name__ == "InvalidArgument" else Code.INTERNAL
            raise Error(code, str(error)) from None
