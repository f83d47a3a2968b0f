from typing import Any

import triton_python_backend_utils as pb_utils

from .tokens import Tokenize


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        self.tokenize = Tokenize()

    def execute(self, requests: list[Any]) -> list[Any]:
        responses = []
        for request in requests:
            texts = pb_utils.get_input_tensor_by_name(request, "text").as_numpy()
            tokens = self.tokenize([text.decode(errors="replace") for text in texts.flat])
            responses.append(pb_utils.InferenceResponse([pb_utils.Tensor(*item) for item in tokens.items()]))
        return responses
