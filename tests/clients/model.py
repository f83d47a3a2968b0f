"""Every Python model of these tests. The config's parameter "role" names the method that answers."""

import json
import os
import time
from pathlib import Path

import numpy as np
import triton_python_backend_utils as pb

STEP = 1


def reply(outputs):
    return pb.InferenceResponse([pb.Tensor(name, array) for name, array in outputs.items()])


def wait_at(gate, request):
    """Holds a call until a file exists, and leaves word of its progress beside it."""
    Path(gate + ".reached").touch()
    while not os.path.exists(gate):
        if request.is_cancelled():
            return Path(gate + ".cancelled").touch()
        time.sleep(0.002)


class TritonPythonModel:
    def initialize(self, args):
        settings = {key: value["string_value"] for key, value in json.loads(args["model_config"])["parameters"].items()}
        self.answer = getattr(self, settings["role"])
        self.step = int(settings.get("step", STEP))
        if settings["role"] == "metered":
            kinds = {"lab_total": "COUNTER", "lab_level": "GAUGE", "lab_sizes": "HISTOGRAM"}
            self.families = [
                pb.MetricFamily(name=name, description=f"a {kind}", kind=getattr(pb.MetricFamily, kind))
                for name, kind in kinds.items()
            ]
            self.counter, self.gauge = (family.Metric(labels={"site": "a"}) for family in self.families[:2])
            self.histogram = self.families[2].Metric(labels={"site": "a"}, buckets=[2, 10])
            self.counter.increment(1000)

    def execute(self, requests):
        responses = []
        for request in requests:
            parameters = json.loads(request.parameters())
            if "gate" in parameters:
                wait_at(parameters.pop("gate"), request)
            inputs = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
            responses.append(self.answer(request, inputs, **parameters))
        return None if self.answer == self.count else responses

    def vector(self, request, inputs, write=False, keep=False, recall=False, fail=False, die=False, **_):
        x = self.kept if recall else inputs["x"]
        if fail:
            return pb.InferenceResponse(error=pb.TritonError("failed as asked"))
        if die:
            os._exit(3)
        if keep:
            self.kept = x
        if write:
            x[:] = 0
        return reply({"next": x + self.step, "same": x, "pid": np.int64([os.getpid()])})

    def sized(self, request, inputs, width=1, **_):
        """Answers with so many copies of the input's sum, modulo 256."""
        return reply({"next": np.full(width, inputs["x"].sum(dtype=np.uint8))})

    def arithmetic(self, request, inputs, **_):
        outputs = {}
        for name, x in inputs.items():
            kind = x.dtype.kind
            stepped = ~x if kind == "b" else x + b"!" if kind == "O" else 3 * x + 1 if kind in "iu" else x + 1
            outputs |= {f"{name}.same": x, f"{name}.next": stepped.astype(x.dtype)}
        return reply(outputs)

    def scores(self, request, inputs, **_):
        return reply({"y": inputs["x"]})

    def parameters(self, request, inputs, **parameters):
        return pb.InferenceResponse([pb.Tensor("same", inputs["x"])], parameters=parameters)

    def metered(self, request, inputs, **_):
        size = inputs["x"].size
        self.counter.increment(size)
        self.gauge.set(size)
        self.histogram.observe(size)
        return self.vector(request, inputs)

    def count(self, request, inputs, flag_last=False, fail=False, stumble=False, width=1, **_):
        """Decoupled: a response for each element."""
        sender, x, final = request.get_response_sender(), inputs["x"], pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL
        for i, value in enumerate(x):
            if stumble:
                sender.send(pb.InferenceResponse(error=pb.TritonError(f"stumbled at {value}")))
            sender.send(reply({"same": np.full(width, value)}), final if flag_last and i == len(x) - 1 else 0)
        if not flag_last:
            sender.send(pb.InferenceResponse(error=pb.TritonError("failed as asked")) if fail else None, final)
