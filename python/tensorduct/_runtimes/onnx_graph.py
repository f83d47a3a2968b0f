"""An ONNX graph's inputs and outputs: they complete a config, and a config must agree with them."""

import copy
from dataclasses import dataclass
from typing import Any

from .._base.errors import invalid
from .._values.spec import show_shape
from .onnx_session import open_session
from .settings import Settings, parse_count
from .signature import Port, Signature

_DATATYPES = {
    "tensor(float)": "FP32",
    "tensor(double)": "FP64",
    "tensor(float16)": "FP16",
    "tensor(bfloat16)": "BF16",
    "tensor(string)": "BYTES",
    "tensor(bool)": "BOOL",
    **{f"tensor({kind}{bits})": f"{kind.upper()}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
}
_DEFAULT_MAX_BATCH_SIZE = "4"


@dataclass(frozen=True)
class GraphTensor:
    name: str
    onnx_type: str
    dims: tuple[int | str | None, ...]  # each a size, a symbol, or unknown

    @property
    def datatype(self) -> str:
        if self.onnx_type not in _DATATYPES:
            raise invalid(f"the graph's {self.name!r} is a {self.onnx_type}, which no datatype of a config can carry")
        return _DATATYPES[self.onnx_type]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(dim if isinstance(dim, int) and dim >= 0 else -1 for dim in self.dims)


class Graph:
    def __init__(self, session: Any) -> None:
        self.inputs = _tensors(session.get_inputs())
        self.outputs = _tensors(session.get_outputs())
        self.initializers = _tensors(session.get_overridable_initializers())


def _tensors(arguments: list[Any]) -> dict[str, GraphTensor]:
    return {argument.name: GraphTensor(argument.name, argument.type, tuple(argument.shape)) for argument in arguments}


def complete_config(settings: Settings) -> dict[str, Any]:
    return _completed(settings, Graph(open_session(settings)))


def inspect_graph(settings: Settings, may_complete: bool) -> dict[str, Any]:
    graph = Graph(open_session(settings))
    config = _completed(settings, graph) if may_complete else settings.config
    validate(Signature(config), graph)
    return config


def _completed(settings: Settings, graph: Graph) -> dict[str, Any]:
    config = copy.deepcopy(settings.config)
    if (config["input"] or config["batch_input"]) and config["output"]:
        return config
    tensors = [*graph.inputs.values(), *graph.outputs.values()]
    fixed = next((tensor for tensor in tensors if tensor.shape[:1] != (-1,)), None)
    if fixed is None and config["max_batch_size"] == 0:
        flag = settings.backend_config.get("default-max-batch-size", _DEFAULT_MAX_BATCH_SIZE)
        config["max_batch_size"] = parse_count("default-max-batch-size", flag)
    elif fixed is not None and config["max_batch_size"] > 0:
        raise invalid(
            f"max_batch_size is {config['max_batch_size']}, but the graph cannot batch: its {fixed.name!r} has "
            f"the shape {show_shape(fixed.shape)}, whose first dimension is not of any size"
        )
    if config["max_batch_size"] > 1 and "sequence_batching" not in config:
        config.setdefault("dynamic_batching", {})
    supplied = Signature(config)  # controls, states and batch_input are not the caller's to send
    batched = config["max_batch_size"] > 0
    if not config["input"]:
        config["input"] = [
            _entry(tensor, batched) | {"optional": False, "allow_ragged_batch": False}
            for tensor in graph.inputs.values()
            if tensor.name not in supplied.inputs
        ]
    if not config["output"]:
        config["output"] = [_entry(t, batched) for t in graph.outputs.values() if t.name not in supplied.outputs]
    return config


def _entry(tensor: GraphTensor, batched: bool) -> dict[str, Any]:
    dims = list(tensor.shape[1:] if batched else tensor.shape)
    data_type = "TYPE_STRING" if tensor.datatype == "BYTES" else f"TYPE_{tensor.datatype}"
    entry: dict[str, Any] = {"name": tensor.name, "data_type": data_type, "dims": dims or [1]}
    if batched and not dims:
        entry["reshape"] = {"shape": []}
    return entry


def validate(signature: Signature, graph: Graph) -> None:
    """Raises an error that has every disagreement."""
    faults = [
        f"the graph needs the input {name!r}, which the config lacks"
        for name in graph.inputs
        if name not in signature.inputs
    ]
    for port in signature.inputs.values():
        if port.optional and port.name in graph.inputs:
            faults.append(f"{port} is optional, but the graph has no initializer to use in its place")
        elif port.optional and signature.batched:
            faults.append(f"{port} is optional, which needs max_batch_size: 0")
        else:
            faults += _compare(port, graph.inputs | graph.initializers, signature.batched, is_input=True)
    for port in signature.outputs.values():
        faults += _compare(port, graph.outputs, signature.batched, is_input=False)
    if faults:
        raise invalid("; ".join(faults))


def _compare(port: Port, tensors: dict[str, GraphTensor], batched: bool, is_input: bool) -> list[str]:
    tensor = tensors.get(port.name)
    if tensor is None:
        return [f"{port} is not among the graph's {'inputs' if is_input else 'outputs'}, {list(tensors)}"]
    if tensor.datatype != port.datatype:
        return [f"{port} is {port.datatype} in the config, but {tensor.datatype} in the graph"]
    if port.shape is None or _fits(port, tensor.shape, is_input):
        return []
    fault = f"{port} has the shape {show_shape(port.shape)} in the config, but {show_shape(tensor.shape)} in the graph"
    if batched and port.noun != "batch_input":
        fault += " (with max_batch_size above 0 the config's shape starts with a batch axis, which dims leaves out)"
    return [fault]


def _fits(port: Port, actual: tuple[int, ...], is_input: bool) -> bool:
    """A config may narrow a dimension of an input or a state, but cannot promise the size of an output's."""
    declared = port.shape or ()
    if not actual:
        return all(dim == 1 for dim in declared)
    if len(actual) != len(declared):
        return False
    if port.noun == "batch_input":
        return True
    may_narrow = is_input or port.noun == "state"
    return all(dim == wanted or (dim == -1 and may_narrow) for dim, wanted in zip(actual, declared, strict=True))
