"""The models of peer.py, written against the first release's Triton API. The end of a model's name picks one."""

import json
import time
from pathlib import Path

import triton_python_backend_utils as pb_utils

FINAL = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL


def failure(message):
    return pb_utils.InferenceResponse(error=pb_utils.TritonError(message, pb_utils.TritonError.NOT_FOUND))


def lab(request, x, params):
    if "fail" in params:
        return failure(params["fail"])
    if "block" in params:
        Path(params["block"], "started").touch()
        while not request.is_cancelled():
            time.sleep(0.005)
        Path(params["block"], "cancelled").touch()
    outputs = [pb_utils.Tensor("same", x), pb_utils.Tensor("double", 2 * x)]
    text = pb_utils.get_input_tensor_by_name(request, "text")
    if text is not None:
        outputs.append(pb_utils.Tensor("reversed", text.as_numpy()[::-1]))
    return pb_utils.InferenceResponse(outputs, parameters=params | {"id": request.request_id()})


def count(request, x, params):
    sender = request.get_response_sender()
    for number in range(params["n"]):
        if request.is_cancelled():
            Path(params["block"], "cancelled").touch()
            break
        sender.send(pb_utils.InferenceResponse([pb_utils.Tensor("double", x + number)]))
    if "fail" in params:
        # To a caller that has not asked otherwise, an error ends the call, and what follows it is dropped.
        sender.send(failure(params["fail"]))
        sender.send(pb_utils.InferenceResponse([pb_utils.Tensor("double", x)]))
    sender.send(flags=FINAL)


def relay(request, x, params):
    inputs = [pb_utils.Tensor("x", x)]
    inner = pb_utils.InferenceRequest(model_name=params["to"], inputs=inputs, requested_output_names=["same", "double"])
    response = inner.exec()
    return pb_utils.InferenceResponse(response.output_tensors(), response.error())


class TritonPythonModel:
    def initialize(self, args):
        self.answer = {"lab": lab, "count": count, "relay": relay}[args["model_name"].rpartition(".")[2]]

    def execute(self, requests):
        responses = []
        for request in requests:
            x = pb_utils.get_input_tensor_by_name(request, "x").as_numpy()
            responses.append(self.answer(request, x, json.loads(request.parameters())))
        return None if self.answer is count else responses
