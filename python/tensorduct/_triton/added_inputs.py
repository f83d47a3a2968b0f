"""The inputs that sequence_batching adds to each request: controls, and implicit state."""

import os
from typing import Any

import numpy as np

from .._base.errors import Code, Error, invalid
from .._values.arrays import decode_raw, zeros
from .._values.datatypes import BYTES, Array, code_of_dtype, dtype_of, parse_datatype
from .._values.spec import Spec, check_form
from .declaration import datatype_of
from .tensors import Tensor

_FLAG_DATATYPES = {"int32_false_true": "INT32", "fp32_false_true": "FP32", "bool_false_true": "BOOL"}


class _Control:
    def __init__(self, name: str, config: dict[str, Any], shape: tuple[int, ...]) -> None:
        self.name = name
        self.kind: str = config["kind"].removeprefix("CONTROL_SEQUENCE_")
        field = next((field for field in _FLAG_DATATYPES if config[field]), None)
        self._false_true = config[field] if field else ()
        self.spec = Spec(_FLAG_DATATYPES[field] if field else datatype_of(config["data_type"]), shape)
        self._code = parse_datatype(self.spec.datatype)
        self._shape = shape

    def for_flag(self, is_set: bool) -> Array:
        return np.full(self._shape, self._false_true[is_set], dtype_of(self._code))

    def for_id(self, ident: int | str) -> Array:
        """0 stands for no sequence."""
        if not ident:
            return zeros(self._code, self._shape)
        if isinstance(ident, str) != (self._code == BYTES):
            raise invalid(
                f"the sequence's id is {ident!r}, but the sequence batching control {self.name!r} "
                f"has the datatype {self.spec.datatype}"
            )
        if isinstance(ident, str):
            return np.full(self._shape, ident.encode(), object)
        return np.full(self._shape, ident, np.uint64).astype(dtype_of(self._code))  # which keeps the low bits


class _State:
    def __init__(self, config: dict[str, Any], rows: tuple[int, ...], directory: str) -> None:
        self.input_name: str = config["input_name"]
        self.output_name: str = config["output_name"]
        self.spec = Spec(datatype_of(config["data_type"]), (*rows, *config["dims"]))
        code = parse_datatype(self.spec.datatype)
        (initial,) = config["initial_state"] or [{"dims": [1 if dim == -1 else dim for dim in config["dims"]]}]
        shape = *rows, *initial["dims"]
        if "data_file" not in initial:
            self.initial = zeros(code, shape)
            return
        try:
            with open(os.path.join(directory, "initial_state", initial["data_file"]), "rb") as file:
                self.initial = decode_raw(file.read(), code, shape)
        except (Error, OSError) as error:
            raise invalid(f"the initial_state of {self.input_name!r}: {error}") from None

    def next_from(self, array: Array) -> Array:
        """Returns a copy of an output, which the model is free to reuse."""
        code = code_of_dtype(array.dtype)
        try:
            check_form(self.spec, code, array.shape)
        except Error as error:
            raise Error(Code.INTERNAL, f"wrong output: the state {self.output_name!r}: {error}") from None
        return array.copy() if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


class AddedInputs:
    def __init__(self, config: dict[str, Any], directory: str) -> None:
        """Reads the files of initial states. Without sequence_batching, it adds nothing."""
        block = config.get("sequence_batching", {})
        rows = (1,) * (config["max_batch_size"] > 0)
        self._controls = [
            _Control(tensor["name"], control, (*rows, 1))
            for tensor in block.get("control_input", ())
            for control in tensor["control"]
        ]
        self._states = [_State(state, rows, directory) for state in block.get("state", ())]
        self.has_state = bool(self._states)
        self.specs = {control.name: control.spec for control in self._controls}
        self.specs |= {state.input_name: state.spec for state in self._states}

    def controls(self, ident: int | str, *, start: bool, end: bool, ready: bool) -> dict[str, Array]:
        flags = {"START": start, "END": end, "READY": ready}
        return {
            control.name: control.for_flag(flags[control.kind]) if control.kind in flags else control.for_id(ident)
            for control in self._controls
        }

    def states(self, stored: dict[str, Array]) -> dict[str, Array]:
        """Returns copies, so that a request that fails has not changed its sequence's state."""
        return {state.input_name: stored.get(state.input_name, state.initial).copy() for state in self._states}

    def next_states(self, outputs: list[Tensor]) -> dict[str, Array]:
        """Returns the states that a response replaces, by their inputs' names."""
        arrays = {tensor._name: tensor._array for tensor in outputs}
        return {
            state.input_name: state.next_from(np.asanyarray(arrays[state.output_name]))
            for state in self._states
            if state.output_name in arrays
        }
