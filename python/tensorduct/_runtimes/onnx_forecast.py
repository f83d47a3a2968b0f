"""Foresees the shapes of an ONNX graph's large outputs, so that they can be made in the caller's shared memory.

A shape comes from the graph, where each dimension is a size or an input's symbol, or else from an earlier run
with the same input shapes. Either can be wrong: exporters reuse symbols, and a shape may depend on the data.
ONNX Runtime then refuses the memory, the run is repeated without it, and that output is never foreseen again.
"""

import math
from typing import TypeAlias

from .._values.datatypes import Array, dtype_of, parse_datatype
from .batching import Arrays
from .onnx_graph import Graph
from .signature import Signature

Shapes: TypeAlias = dict[str, tuple[int, ...]]  # by output

_LEAST_BYTES = 64 << 10  # a smaller output is quicker to copy than to bind
_MOST_MEMORIES = 1024


class Forecast:
    def __init__(self, graph: Graph, signature: Signature) -> None:
        self._graph = graph
        # The dtypes of the outputs that are still foreseen. A state stays in the instance.
        self.dtypes = {
            name: dtype_of(parse_datatype(port.datatype))
            for name, port in signature.outputs.items()
            if port.datatype != "BYTES" and name not in signature.state_outputs
        }
        self._memories: dict[tuple[object, ...], Shapes] = {}

    @staticmethod
    def key(inputs: Arrays, names: list[str]) -> tuple[object, ...]:
        return (*names, *inputs, *[array.shape for array in inputs.values()])

    def recall(self, key: tuple[object, ...]) -> Shapes | None:
        return self._memories.get(key)

    def derive(self, inputs: Arrays, names: list[str]) -> Shapes:
        sizes: dict[object, int] = {}
        for name, tensor in self._graph.inputs.items():
            sizes.update(
                item for item in zip(tensor.dims, inputs[name].shape, strict=False) if isinstance(item[0], str)
            )
        shapes = {}
        for name in names:
            tensor = self._graph.outputs[name]
            shapes[name] = tuple(sizes.get(dim, size) for dim, size in zip(tensor.dims, tensor.shape, strict=True))
        return self._large({name: shape for name, shape in shapes.items() if -1 not in shape})

    def learn(self, key: tuple[object, ...], foreseen: Shapes, outputs: dict[str, Array]) -> None:
        wrong = [name for name, shape in foreseen.items() if outputs[name].shape != shape]
        for name in wrong:
            del self.dtypes[name]
        if wrong or len(self._memories) >= _MOST_MEMORIES:
            self._memories.clear()
        self._memories[key] = self._large({name: output.shape for name, output in outputs.items()})

    def _large(self, shapes: Shapes) -> Shapes:
        return {
            name: shape
            for name, shape in shapes.items()
            if name in self.dtypes and math.prod(shape) * self.dtypes[name].itemsize >= _LEAST_BYTES
        }
