"""Joins the inputs of several requests for one run, and splits that run's outputs."""

import math
from typing import Any, TypeAlias

import numpy as np

from .._base.errors import Code, Error, invalid
from .._values.datatypes import Array
from .._values.spec import show_shape
from .signature import own_dims

Arrays: TypeAlias = dict[str, Array]


class Batching:
    """A batch of one request is joined and split with no copy."""

    def __init__(self, config: dict[str, Any]) -> None:
        self._batched = config["max_batch_size"] > 0
        self._ragged = {tensor["name"] for tensor in config["input"] if tensor["allow_ragged_batch"]}
        self._batch_inputs = config["batch_input"]
        dims = {tensor["name"]: own_dims(tensor) for tensor in config["output"]}
        # The source input and the dims of each batch_output.
        self._scattered = {
            name: (output["source_input"][0], dims[name])
            for output in config["batch_output"]
            for name in output["target_name"]
        }

    def join_one(self, inputs: Arrays) -> Arrays:
        return self.join([inputs]) if self._ragged or self._batch_inputs else inputs

    def split_one(self, names: list[str], outputs: list[Array], inputs: Arrays) -> Arrays:
        needs_split = self._batched or self._scattered
        parts = {}
        for index, name in enumerate(names):
            parts[name] = self.split(name, outputs[index], [inputs])[0] if needs_split else outputs[index]
        return parts

    def join(self, requests: list[Arrays]) -> Arrays:
        joined = {name: self._join(name, [inputs[name] for inputs in requests]) for name in requests[0]}
        for added in self._batch_inputs:
            sources = [inputs[added["source_input"][0]] for inputs in requests]
            dtype = np.int32 if added["data_type"] == "TYPE_INT32" else np.float32
            joined.update(dict.fromkeys(added["target_name"], self._describe(added["kind"], sources).astype(dtype)))
        return joined

    def _join(self, name: str, parts: list[Array]) -> Array:
        if name in self._ragged:
            parts = [part.reshape(-1) for part in parts]
        if len(parts) == 1:
            return parts[0]
        try:
            return np.concatenate(parts)
        except ValueError:  # the scheduler does not compare the shapes of states
            shapes = ", ".join(show_shape(part.shape) for part in parts)
            raise invalid(f"input {name!r} has the shapes {shapes}, which cannot share a batch") from None

    def _describe(self, kind: str, sources: list[Array]) -> Array:
        counts = [source.size for source in sources]
        if kind == "BATCH_ELEMENT_COUNT":
            return np.array(counts)
        if kind == "BATCH_ACCUMULATED_ELEMENT_COUNT":
            return np.cumsum(counts)
        if kind == "BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO":
            return np.cumsum([0, *counts])
        if kind == "BATCH_MAX_ELEMENT_COUNT_AS_SHAPE":
            return np.zeros(max(counts))
        if self._batched:
            shapes = np.array([source.shape[1:] for source in sources for _ in range(len(source))])
        else:
            shapes = np.array([source.shape for source in sources])
        return shapes if kind == "BATCH_ITEM_SHAPE" else shapes.reshape(-1)

    def split(self, name: str, output: Array, requests: list[Arrays]) -> list[Array]:
        """Returns each request's part of an output, as a view."""
        if name in self._scattered:
            return self._scatter(name, output, requests)
        if not self._batched:
            return [output]
        rows = [len(next(iter(inputs.values()))) for inputs in requests]
        if output.ndim == 0 or len(output) != sum(rows):
            raise Error(
                Code.INTERNAL,
                f"failed to split the output tensor {name!r}: its shape is {show_shape(output.shape)}, but the batch "
                f"has {sum(rows)} rows; a model whose outputs do not follow the batch needs max_batch_size: 0",
            )
        return [output] if len(rows) == 1 else _cut(output, rows)

    def _scatter(self, name: str, output: Array, requests: list[Arrays]) -> list[Array]:
        """A dimension of any size takes the size that the request's source input has there."""
        source, dims = self._scattered[name]
        declared = [-1, *dims] if self._batched else dims
        shapes = []
        for inputs in requests:
            given = inputs[source].shape
            if -1 in declared[len(given) :]:
                raise Error(Code.INTERNAL, f"batch_output {name!r} has a dimension of -1 that input {source!r} lacks")
            shapes.append([given[axis] if dim == -1 else dim for axis, dim in enumerate(declared)])
        sizes = [math.prod(shape) for shape in shapes]
        if output.size != sum(sizes):
            raise Error(
                Code.INTERNAL,
                f"batch_output {name!r} has {output.size} elements, but the shapes of {source!r} call for {sum(sizes)}",
            )
        return [part.reshape(shape) for part, shape in zip(_cut(output.reshape(-1), sizes), shapes, strict=True)]


def _cut(array: Array, lengths: list[int]) -> list[Array]:
    parts, start = [], 0
    for length in lengths:
        parts.append(array[start : start + length])
        start += length
    return parts
