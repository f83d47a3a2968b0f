import numpy as np
import triton_python_backend_utils as pb_utils
from timm.data import ImageNetInfo

TOP = 5


class TritonPythonModel:
    def initialize(self, args):
        self.names = np.array([name.encode() for name in ImageNetInfo().label_descriptions()], dtype=object)

    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        labels, probabilities = self.label(pb_utils.get_input_tensor_by_name(request, "logits").as_numpy())
        return pb_utils.InferenceResponse(
            [pb_utils.Tensor("labels", labels), pb_utils.Tensor("probabilities", probabilities)]
        )

    def label(self, logits):
        best = np.argsort(-logits, axis=1, kind="stable")[:, :TOP]
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        return self.names[best], np.take_along_axis(weights, best, axis=1) / weights.sum(axis=1, keepdims=True)
