"""The model.py that speed.py measures."""

from typing import Any

import triton_python_backend_utils

pb: Any = triton_python_backend_utils


class TritonPythonModel:
    def execute(self, requests: list[Any]) -> list[Any]:
        arrays = (pb.get_input_tensor_by_name(request, "X").as_numpy() for request in requests)
        return [pb.InferenceResponse([pb.Tensor("X_OUT", array)]) for array in arrays]
