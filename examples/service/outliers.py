"""Scores each value by its distance from the median, in median absolute deviations."""

import numpy as np
import tensorduct
from numpy.typing import NDArray

VECTOR = tensorduct.Spec("FP64", [-1])


@tensorduct.model(inputs={"values": VECTOR}, outputs={"scores": VECTOR})
def outliers(values: NDArray[np.float64]) -> NDArray[np.float64]:
    if len(values) < 3:
        raise tensorduct.Error(tensorduct.StatusCode.INVALID_ARGUMENT, "send at least 3 values")
    distances: NDArray[np.float64] = np.abs(values - np.median(values))
    return distances / (float(np.median(distances)) or 1.0)
