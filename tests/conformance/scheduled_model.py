"""The model.py of the scheduling cases. It sleeps for X milliseconds, and reports how it was called."""

import json
import time
from typing import Any

import numpy as np
import triton_python_backend_utils

pb: Any = triton_python_backend_utils


def plain(tensor: Any) -> list[Any]:
    array = tensor.as_numpy()
    values = [value.decode() if isinstance(value, bytes) else value for value in array.ravel().tolist()]
    return [str(array.dtype), array.shape, values]


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        config = json.loads(args["model_config"])
        self.iterative = config.get("sequence_batching", {}).get("iterative_sequence", False)
        self.totals: dict[Any, int] = {}

    def execute(self, requests: list[Any]) -> list[Any] | None:
        if self.iterative:
            for request in requests:
                self.iterate(request)
            return None
        started = time.time()
        return [self.answer(request, started, len(requests)) for request in requests]

    def answer(self, request: Any, started: float, batch: int) -> Any:
        inputs = {tensor.name(): tensor for tensor in request.inputs()}
        x = inputs.pop("X").as_numpy()
        if "READY" in inputs and inputs["READY"].as_numpy().item() == 0:
            return pb.InferenceResponse([])
        time.sleep(x.flat[0] / 1000)
        key = request.correlation_id()
        earlier = 0 if request.flags() & pb.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START else self.totals.get(key, 0)
        self.totals[key] = earlier + int(x.sum())
        report = {
            "controls": {name: plain(tensor) for name, tensor in inputs.items()},
            "id": key,
            "flags": request.flags(),
            "total": self.totals[key] if key else None,
            "#batch": batch,
            "#started": started,
        }
        return pb.InferenceResponse([pb.Tensor("REPORT", np.full((len(x), 1), json.dumps(report), object))])

    def iterate(self, request: Any) -> None:
        """Counts up to X, with a response for each pass."""
        key, start = request.correlation_id(), bool(pb.get_input_tensor_by_name(request, "START").as_numpy().item())
        self.totals[key] = 1 if start else self.totals[key] + 1
        done = self.totals[key] == pb.get_input_tensor_by_name(request, "X").as_numpy().item()
        report = json.dumps({"pass": self.totals[key], "flags": request.flags()})
        response = pb.InferenceResponse([pb.Tensor("REPORT", np.full((1, 1), report, object))])
        if not done:
            request.set_release_flags(pb.TRITONSERVER_REQUEST_RELEASE_RESCHEDULE)
        request.get_response_sender().send(response, pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL if done else 0)
