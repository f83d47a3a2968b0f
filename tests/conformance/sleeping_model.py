"""The model.py of speed.py's mixed load. It sleeps for as many milliseconds as its input's first byte says."""

import time
from typing import Any

import triton_python_backend_utils

pb: Any = triton_python_backend_utils


class TritonPythonModel:
    def execute(self, requests: list[Any]) -> list[Any]:
        arrays = [pb.get_input_tensor_by_name(request, "X").as_numpy() for request in requests]
        time.sleep(sum(int(array[0]) for array in arrays) / 1000)
        return [pb.InferenceResponse([pb.Tensor("X_OUT", array)]) for array in arrays]
