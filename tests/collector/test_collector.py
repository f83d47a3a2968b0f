"""The daemon's spans and a model's own, as the OpenTelemetry Collector gets them."""

import contextlib
import json
import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest
from servers import VECTORS, Server, eventually
from wire import grpc_request, tensor

HERE = Path(__file__).parent
TRACE, CLIENT_SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
MODEL = """
import json
import triton_python_backend_utils as pb_utils
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.propagate import extract
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

class TritonPythonModel:
    def initialize(self, args):
        self.provider = TracerProvider()
        self.provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self.tracer = self.provider.get_tracer("outer")

    def execute(self, requests):
        (request,) = requests
        with self.tracer.start_as_current_span("tokenize", extract(json.loads(request.trace().get_context()))):
            inputs = request.inputs()
        return [pb_utils.InferenceRequest("", 0, inputs, ["next"], "vector", trace=request.trace()).exec()]

    def finalize(self):
        self.provider.shutdown()
"""


@pytest.fixture
def programs(tmp_path):
    subprocess.run(["go", "build", "-o", tmp_path, "./cmd/tensorduct"], cwd=HERE.parents[1], check=True)
    subprocess.run(["go", "build", "-ldflags=-s", "-o", tmp_path, "."], cwd=HERE, check=True)
    return tmp_path


@pytest.fixture
def collector(programs, tmp_path, monkeypatch):
    """Runs a collector that the environment points to, and which writes to the file spans."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    endpoint = f"127.0.0.1:{address[1]}"
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://{endpoint}")
    config = {
        "receivers": {"otlp": {"protocols": {"http": {"endpoint": endpoint}}}},
        "exporters": {"file": {"path": str(tmp_path / "spans")}},
        "service": {
            "telemetry": {"metrics": {"level": "none"}},
            "pipelines": {"traces": {"receivers": ["otlp"], "exporters": ["file"]}},
        },
    }
    (tmp_path / "config.yaml").write_text(json.dumps(config))

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(address) == 0

    with subprocess.Popen([programs / "collector", "--config", tmp_path / "config.yaml"]) as process:
        try:
            eventually(listens)
            yield process
        finally:
            process.terminate()


def tree(spans, parent=CLIENT_SPAN):
    return {span["name"]: tree(spans, span["spanId"]) for span in spans if span["parentSpanId"] == parent}


def test_a_models_own_spans_join_the_daemons_and_none_is_lost_at_the_exit(programs, collector, tmp_path):
    flags = ["--trace-config=mode=opentelemetry", "--trace-config=level=TIMESTAMPS"]
    flags += ["--model-control-mode=explicit", "--load-model=vector"]
    with contextlib.ExitStack() as cleanup:
        server = Server(lambda *_: [programs / "tensorduct"], cleanup, ["vector"], *flags)
        server.add("outer", VECTORS, MODEL)
        server.get("/v2/repository/models/outer/load", b"")
        request = grpc_request("outer", [tensor("x", np.uint8([1]))])
        server.rpc.ModelInfer(request, metadata=[("traceparent", f"00-{TRACE}-{CLIENT_SPAN}-01")])
    collector.terminate()
    assert collector.wait(30) == 0
    spans = [
        span
        for line in (tmp_path / "spans").read_text().splitlines()
        for resource in json.loads(line)["resourceSpans"]
        for scope in resource["scopeSpans"]
        for span in scope["spans"]
    ]
    assert {span["traceId"] for span in spans} == {TRACE}
    assert tree(spans) == {"InferRequest": {"outer": {"queue": {}, "compute": {}, "tokenize": {}, "vector": {}}}}
