"""Lists a Python module's public names, with their parameters. As a program it does so for the package, and as a
Triton model for triton_python_backend_utils."""

import inspect
import json

import numpy as np

# The package makes these for its users.
NO_PUBLIC_CONSTRUCTOR = {"Call", "Model", "Response", "Stub"}
# The first release let this helper show in triton_python_backend_utils, though it is neither Triton's nor documented.
INTERNAL = {"as_bytes_elements"}


def spell(default):
    """An IntEnum's member is spelled as the integer that it equals."""
    return json.dumps(default, default=repr)


def parameters(function):
    """Returns None for what is not callable, or is built in and does not say."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return None
    return [
        {"name": p.name, "kind": p.kind.name, "default": None if p.default is p.empty else spell(p.default)}
        for p in signature.parameters.values()
    ]


def surface(module, names):
    found = {}
    for name in names:
        value = getattr(module, name)
        found[name] = None if name in NO_PUBLIC_CONSTRUCTOR else parameters(value)
        for member in dir(value) if inspect.isclass(value) else []:
            if not member.startswith("_") or member in ("__enter__", "__dlpack__"):
                found[f"{name}.{member}"] = parameters(getattr(value, member))
    return found


def is_tritons(name, value):
    defined_for_it = "triton" in getattr(value, "__module__", "")
    return name.startswith("TRITON") or (defined_for_it and not name.startswith("_") and name not in INTERNAL)


class TritonPythonModel:
    def execute(self, requests):
        import triton_python_backend_utils as pb_utils

        names = [name for name in dir(pb_utils) if is_tritons(name, getattr(pb_utils, name))]
        text = np.frombuffer(json.dumps(surface(pb_utils, names)).encode(), np.uint8)
        return [pb_utils.InferenceResponse([pb_utils.Tensor("json", text)]) for _ in requests]


if __name__ == "__main__":
    import tensorduct

    print(json.dumps(surface(tensorduct, tensorduct.__all__)))
