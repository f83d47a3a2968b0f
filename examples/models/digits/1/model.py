import numpy as np
import triton_python_backend_utils as pb_utils
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        images, digits = load_digits(return_X_y=True)
        self.classifier = KNeighborsClassifier(algorithm="kd_tree").fit(images[:1000], digits[:1000])

    def execute(self, requests: list[pb_utils.InferenceRequest]) -> list[pb_utils.InferenceResponse]:
        batches = [request.inputs()[0].as_numpy() for request in requests]
        probabilities = self.classifier.predict_proba(np.concatenate(batches))
        return [
            pb_utils.InferenceResponse(
                [pb_utils.Tensor("digit", rows.argmax(1)), pb_utils.Tensor("probabilities", rows)]
            )
            for rows in np.split(probabilities, np.cumsum([len(batch) for batch in batches[:-1]], dtype=int))
        ]
