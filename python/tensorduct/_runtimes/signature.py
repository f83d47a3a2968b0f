"""The tensors that a config says a runtime takes and gives, in the runtime's view of them."""

from dataclasses import dataclass
from typing import Any

from .._triton.declaration import datatype_of

_CONTROL_TYPES = {"int32_false_true": "INT32", "fp32_false_true": "FP32", "bool_false_true": "BOOL"}


@dataclass(frozen=True)
class Port:
    noun: str  # the part of the config that declares the tensor
    name: str
    datatype: str
    shape: tuple[int, ...] | None  # with the batch axis; None if the config does not decide it
    optional: bool = False

    def __str__(self) -> str:
        return f"{self.noun} {self.name!r}"


class Signature:
    """Inputs are in the order: configured, batch_input, controls, states. Outputs are configured, then states."""

    def __init__(self, config: dict[str, Any]) -> None:
        self.batched: bool = config["max_batch_size"] > 0
        sequences = config.get("sequence_batching", {})
        states = sequences.get("state", [])
        self.state_outputs: list[str] = [state["output_name"] for state in states]
        scattered = {name for output in config["batch_output"] for name in output["target_name"]}

        inputs = [self._input(tensor) for tensor in config["input"]]
        for added in config["batch_input"]:
            shape = (-1, -1) if added["kind"] == "BATCH_ITEM_SHAPE" else (-1,)
            inputs += [
                Port("batch_input", name, datatype_of(added["data_type"]), shape) for name in added["target_name"]
            ]
        for added in sequences.get("control_input", []):
            inputs += [
                Port("control_input", added["name"], _control_type(c), self._shape([1])) for c in added["control"]
            ]
        inputs += [self._state(state, state["input_name"]) for state in states]
        self.inputs = {port.name: port for port in inputs}

        self.outputs = {
            tensor["name"]: self._output(tensor, tensor["name"] in scattered) for tensor in config["output"]
        }
        for state in states:
            self.outputs.setdefault(state["output_name"], self._state(state, state["output_name"]))

    def _shape(self, dims: list[int]) -> tuple[int, ...]:
        return (-1, *dims) if self.batched else tuple(dims)

    def _input(self, tensor: dict[str, Any]) -> Port:
        shape = (-1,) if tensor["allow_ragged_batch"] else self._shape(own_dims(tensor))
        return Port("input", tensor["name"], datatype_of(tensor["data_type"]), shape, tensor["optional"])

    def _output(self, tensor: dict[str, Any], scattered: bool) -> Port:
        shape = None if scattered else self._shape(own_dims(tensor))
        return Port("output", tensor["name"], datatype_of(tensor["data_type"]), shape)

    def _state(self, state: dict[str, Any], name: str) -> Port:
        return Port("state", name, datatype_of(state["data_type"]), self._shape(state["dims"]))


def own_dims(tensor: dict[str, Any]) -> list[int]:
    """Returns a configured tensor's dims as the model sees them."""
    dims: list[int] = tensor["reshape"]["shape"] if "reshape" in tensor else tensor["dims"]
    return dims


def _control_type(control: dict[str, Any]) -> str:
    listed = [datatype for field, datatype in _CONTROL_TYPES.items() if control[field]]
    return listed[0] if listed else datatype_of(control["data_type"])
