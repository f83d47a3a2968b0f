import os

import numpy as np
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        self.totals = {}

    def execute(self, requests):
        (request,) = requests
        sequence = request.correlation_id()
        self.totals[sequence] = self.totals.get(sequence, 0) + int(request.inputs()[0].as_numpy()[0, 0])
        y = np.array([[self.totals[sequence], int(os.environ["REPLICA"])]])
        return [pb_utils.InferenceResponse([pb_utils.Tensor("y", y)])]
