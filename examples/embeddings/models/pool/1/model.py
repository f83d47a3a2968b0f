from typing import Any

import triton_python_backend_utils as pb_utils

from .pooling import pool


class TritonPythonModel:
    def execute(self, requests: list[Any]) -> list[Any]:
        responses = []
        for request in requests:
            states = pb_utils.get_input_tensor_by_name(request, "last_hidden_state").as_numpy()
            mask = pb_utils.get_input_tensor_by_name(request, "attention_mask").as_numpy()
            responses.append(pb_utils.InferenceResponse([pb_utils.Tensor("embedding", pool(states, mask))]))
        return responses
