"""Serves the same "scale" model as the Go example: y is 2x, and sum is the sum of x."""

import tensorduct
from numpy import float32
from numpy.typing import NDArray

VECTOR = tensorduct.Spec("FP32", [-1])


@tensorduct.model(inputs={"x": VECTOR}, outputs={"y": VECTOR, "sum": tensorduct.Spec("FP32", [])})
def scale(x: NDArray[float32]) -> dict[str, object]:
    return {"y": 2 * x, "sum": x.sum()}


if __name__ == "__main__":
    scale.serve()
