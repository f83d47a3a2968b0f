"""The benchmark's Triton model, which returns its input."""

from typing import Any

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests: list[Any]) -> list[Any]:
        responses = []
        for request in requests:
            tensor: Any = pb_utils.get_input_tensor_by_name(request, "in")
            responses.append(pb_utils.InferenceResponse([pb_utils.Tensor("out", tensor.as_numpy())]))
        return responses
