import json

import timm
import torch
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        name = json.loads(args["model_config"])["parameters"]["model"]["string_value"]
        self.network = timm.create_model(name, pretrained=True).eval()

    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        logits = self.classify(pb_utils.get_input_tensor_by_name(request, "pixels").as_numpy())
        return pb_utils.InferenceResponse([pb_utils.Tensor("logits", logits)])

    @torch.inference_mode()
    def classify(self, pixels):
        return self.network(torch.from_numpy(pixels)).numpy()
