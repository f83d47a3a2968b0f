import numpy as np
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests: list[pb_utils.InferenceRequest]) -> list[pb_utils.InferenceResponse]:
        return [self.shout(request) for request in requests]

    def shout(self, request: pb_utils.InferenceRequest) -> pb_utils.InferenceResponse:
        (text,) = request.inputs()
        try:
            lines = [line.decode() for line in text.as_numpy()]
        except UnicodeDecodeError as error:
            return pb_utils.InferenceResponse(error=pb_utils.TritonError(str(error), pb_utils.TritonError.INVALID_ARG))
        outputs = [pb_utils.Tensor("loud", np.array([line.upper() for line in lines], dtype=object))]
        if "length" in request.requested_output_names():
            outputs.append(pb_utils.Tensor("length", np.array([len(line) for line in lines], dtype=np.int32)))
        return pb_utils.InferenceResponse(outputs)
