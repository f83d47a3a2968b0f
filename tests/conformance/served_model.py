"""The model.py of every compared model. The config's parameter "does" names the method that answers."""

import json
import sys
from typing import Any

import numpy as np
import triton_python_backend_utils

pb: Any = triton_python_backend_utils


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config: Any) -> Any:
        if not config.as_dict()["input"]:
            config.set_max_batch_size(4)
            config.add_input({"name": "X", "data_type": "TYPE_FP32", "dims": [4]})
            config.add_output({"name": "X_OUT", "data_type": "TYPE_FP32", "dims": [4]})
            config.set_dynamic_batching()
        return config

    def initialize(self, args: dict[str, str]) -> None:
        self.version, self.calls = args["model_version"], 0
        self.answer = getattr(self, json.loads(args["model_config"])["parameters"]["does"]["string_value"])

    def execute(self, requests: list[Any]) -> list[Any] | None:
        responses = [self.answer(request) for request in requests]
        return None if self.answer == self.repeat else responses

    def echo(self, request: Any) -> Any:
        outputs = [
            pb.Tensor.from_dlpack("BF16_OUT", x) if x.name() == "BF16" else pb.Tensor(x.name() + "_OUT", x.as_numpy())
            for x in request.inputs()
        ]
        return pb.InferenceResponse(outputs)

    def arithmetic(self, request: Any) -> Any:
        outputs = {}
        for tensor in request.inputs():
            x = tensor.as_numpy()
            if x.dtype == object:
                y = np.array([b"%d:%s" % (len(value), value) for value in x.flat], object).reshape(x.shape)
            else:
                y = ~x if x.dtype == bool else x * 2 + 1 if x.dtype.kind == "f" else x // 3 + 1
            outputs[tensor.name() + "_OUT"] = y
        return respond(**outputs)

    def trio(self, request: Any) -> Any:
        a, b = array(request, "A"), array(request, "B")
        return respond(SUM=a + b, DIFFERENCE=a - b, PRODUCT=a * b)

    def scribble(self, request: Any) -> Any:
        x = array(request, "X")
        x += 1
        return respond(X_OUT=x)

    def tally(self, request: Any) -> Any:
        self.calls += 1
        return respond(X_OUT=np.full(4, self.calls, np.float32))

    def describe(self, request: Any) -> Any:
        shapes = {x.name(): x.as_numpy().shape for x in request.inputs()}
        wanted = sorted(request.requested_output_names())
        return report([self.version, request.request_id(), json.loads(request.parameters()), shapes, wanted])

    def inspect(self, request: Any) -> Any:
        return report([request.request_id(), json.loads(request.parameters()), request.timeout(), request.flags()])

    def liar(self, request: Any) -> Any:
        """Departs from its config's datatype and shape."""
        return respond(X_OUT=array(request, "X").astype(np.int16).reshape(2, 2))

    def memory(self, request: Any) -> Any:
        x = request.inputs()[0].as_numpy()
        return report([sys.byteorder, x.dtype.isnative, x.tobytes().hex()])

    def fail(self, request: Any) -> Any:
        code = array(request, "X")[0].decode()
        if code == "raise":
            raise ValueError("on purpose")
        return pb.InferenceResponse([], error=pb.TritonError("on purpose", getattr(pb.TritonError, code)))

    def repeat(self, request: Any) -> None:
        """Sends X[0] responses.

        X[1] chooses the end: a bare final flag, a flag with a response, a flag with an error, or a bare
        flag after an error before each response.
        """
        (count, end), sender = array(request, "X"), request.get_response_sender()
        for i in range(count):
            if end == 3:
                sender.send(pb.InferenceResponse([], error=pb.TritonError("on purpose")))
            sender.send(respond(X_OUT=np.array([i, count], np.int32)))
        error = pb.InferenceResponse([], error=pb.TritonError("on purpose"))
        last = [None, respond(X_OUT=np.array([-1, count], np.int32)), error, None][end]
        sender.send(last, flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)


def array(request: Any, name: str) -> Any:
    return pb.get_input_tensor_by_name(request, name).as_numpy()


def respond(**arrays: Any) -> Any:
    return pb.InferenceResponse([pb.Tensor(name, value) for name, value in arrays.items()])


def report(facts: list[Any]) -> Any:
    return respond(REPORT=np.array([json.dumps(facts, sort_keys=True).encode()], object))
