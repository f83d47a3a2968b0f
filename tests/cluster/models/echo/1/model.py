import os
import time
from pathlib import Path

import numpy as np
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        self.replica = int(os.environ["REPLICA"])
        self.records = Path(os.environ["RECORDS"])

    def execute(self, requests):
        (request,) = requests
        x = int(request.inputs()[0].as_numpy()[0])
        with open(self.records / f"started-{self.replica}", "a") as started:
            print(x, file=started)
        time.sleep(0.005)
        while x < 0 and not (self.records / "gate").exists():
            time.sleep(0.01)
        return [pb_utils.InferenceResponse([pb_utils.Tensor("y", np.array([x, self.replica]))])]
