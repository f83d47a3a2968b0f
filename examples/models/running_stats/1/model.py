import numpy as np
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests: list[pb_utils.InferenceRequest]) -> list[pb_utils.InferenceResponse]:
        return [self.update(request) for request in requests]

    def update(self, request: pb_utils.InferenceRequest) -> pb_utils.InferenceResponse:
        samples = pb_utils.get_input_tensor_by_name(request, "samples").as_numpy()[0].astype(np.float64)
        count, mean, squares = pb_utils.get_input_tensor_by_name(request, "moments").as_numpy()[0]
        if samples.size:
            total, shift = count + samples.size, samples.mean() - mean
            squares += samples.var() * samples.size + shift**2 * count * samples.size / total
            count, mean = total, mean + shift * samples.size / total
        outputs = {"mean": [mean], "variance": [squares / max(count, 1)], "next_moments": [count, mean, squares]}
        return pb_utils.InferenceResponse([pb_utils.Tensor(name, np.array([row])) for name, row in outputs.items()])
