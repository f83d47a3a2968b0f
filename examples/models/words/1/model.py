import threading

import numpy as np
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests: list[pb_utils.InferenceRequest]) -> None:
        for request in requests:
            threading.Thread(target=self.split, args=[request]).start()  # so that a slow reader holds up no other

    def split(self, request: pb_utils.InferenceRequest) -> None:
        sender = request.get_response_sender()
        for word in request.inputs()[0].as_numpy()[0].split():
            if sender.is_cancelled():
                break
            sender.send(pb_utils.InferenceResponse([pb_utils.Tensor("word", np.array([word], dtype=object))]))
        sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
