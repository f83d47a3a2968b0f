"""Spans, as an OTLP receiver gets them."""

import json
import secrets

import numpy as np
import pytest
from servers import CONFIGS, VECTORS, declare, eventually
from wire import fetch, grpc_request, http_request, refused, tensor

X = [tensor("x", np.uint8([1]))]
CLIENT_SPAN = "00f067aa0ba902b7"
CALLER = """
import json, triton_python_backend_utils as pb
class TritonPythonModel:
    def execute(self, requests):
        (request,) = requests
        for trace in (request.trace(), None):
            call = pb.InferenceRequest("inner", 0, request.inputs(), ["next"], "vector", trace=trace)
            outputs = call.exec().output_tensors()
        if request.request_id() == "mine":
            pb.InferenceRequest("", 0, request.inputs(), ["next"], "absent", trace=request.trace()).exec()
        print("context", request.trace().get_context(), request.parameters(), flush=True)
        return [pb.InferenceResponse(outputs)]
"""
STEP = 'step {{ model_name: "{}" input_map {{ key: "x" value: "{}" }} output_map {{ key: "next" value: "{}" }} }}'
CHAIN = 'platform: "ensemble"\n' + declare("input", "x", "UINT8", [-1]) + declare("output", "next", "UINT8", [-1])
CHAIN += f"ensemble_scheduling {{ {STEP.format('vector', 'x', 'a')} {STEP.format('caller', 'a', 'next')} }}"


@pytest.fixture(scope="module")
def traced(serve, build, start_with_output):
    output = start_with_output(build("tests/clients/receiver", ""))
    address = eventually(output.read_text).strip()
    settings = ["mode=opentelemetry", "level=TIMESTAMPS", "rate=0", f"opentelemetry,url=http://{address}/v1/traces"]
    settings += ["opentelemetry,bsp_schedule_delay=20", "opentelemetry,resource=site=lab"]
    flags = [f"--trace-config={setting}" for setting in settings]
    server = serve(["vector", "count"], *flags, "--model-control-mode=explicit", "--load-model=*")
    server.add("caller", VECTORS, CALLER)
    server.add("chain", CONFIGS["vector"])
    (server.directory / "models/chain/config.pbtxt").write_text(CHAIN)
    server.get("/v2/repository/models/chain/load", b"")
    server.spans = lambda: [json.loads(line) for line in output.read_text().split("\n")[1:-1]]
    return server


def call(server, door, model, **parameters):
    """Makes a call within a new trace, and returns the trace's id."""
    trace = secrets.token_hex(16)
    headers = {"traceparent": f"00-{trace}-{CLIENT_SPAN}-01", "tracestate": "a=b"}
    request = grpc_request(model, X, (), parameters, id="mine")
    if door == "http":
        body, more = http_request(X, (), parameters)
        fetch(server.http, f"/v2/models/{model}/infer", body, headers | more)
    elif door == "grpc":
        server.rpc.ModelInfer(request, metadata=list(headers.items()))
    else:
        list(server.rpc.ModelStreamInfer(iter([request]), metadata=list(headers.items())))
    return trace


def spans_of(server, trace, count):
    def found():
        return [span for span in server.spans() if span["trace"] == trace]

    eventually(lambda: len(found()) >= count)
    return found()


def tree(spans, parent=CLIENT_SPAN):
    return {span["name"]: tree(spans, span["id"]) for span in spans if span["parent"] == parent}


INSIDE = {"queue": {}, "compute": {}}


@pytest.mark.parametrize("door", ["http", "grpc", "stream"])
def test_a_call_is_traced_within_its_clients_span(traced, door):
    spans = spans_of(traced, call(traced, door, "vector"), 4)
    assert tree(spans) == {"InferRequest": {"vector": INSIDE}}
    outer, model, queue, compute = (
        next(span for span in spans if span["name"] == name) for name in ("InferRequest", "vector", "queue", "compute")
    )
    assert outer["start"] <= queue["start"] <= queue["end"] == compute["start"] < compute["end"] <= outer["end"]
    assert model["attributes"].get("triton.request_id") == (None if door == "http" else "mine")
    assert model["resource"] == {"service.name": "tensorduct", "site": "lab"} and model["state"] == "a=b"


def test_steps_and_calls_from_models_nest(traced):
    trace = call(traced, "grpc", "chain")
    spans = spans_of(traced, trace, 12)
    steps = {"vector": INSIDE, "caller": INSIDE | {"vector": {}, "absent": {}}}
    assert tree(spans) == {"InferRequest": {"chain": INSIDE | steps}} and len(spans) == 12
    assert [(span["name"], "no model" in span["error"]) for span in spans if span["error"]] == [("absent", True)]
    (caller,) = (span for span in spans if span["name"] == "caller")
    context = json.dumps({"traceparent": f"00-{trace}-{caller['id']}-01", "tracestate": "a=b"})
    eventually(lambda: f"context {context} {{}}" in traced.log())
    traced.call("grpc-raw", "chain", np.uint8([1]))
    eventually(lambda: "context None {}" in traced.log())


def test_a_stream_and_a_failure_are_traced(traced):
    assert tree(spans_of(traced, call(traced, "stream", "count"), 2)) == {"InferRequest": {"count": {}}}
    spans = spans_of(traced, call(traced, "stream", "vector", fail=True), 2)
    assert [span["error"] for span in spans] == ["failed as asked"] * 2


@pytest.mark.parametrize("flavour", ["http", "grpc"])
def test_sampling_can_be_changed_for_one_model(traced, connect, flavour):
    client = connect(flavour, traced)

    def roots():
        return sum(not span["parent"] for span in traced.spans())

    before = roots()
    client.update_trace_settings("vector", {"trace_rate": "2", "trace_count": "3", "log_frequency": "50"})
    for model in ["vector", "caller"] * 10:
        traced.call("grpc-raw", model, np.uint8([1]))
    spans_of(traced, call(traced, "http", "vector"), 4)  # which follow any others
    assert roots() == before + 3
    assert traced.get("/v2/models/vector/trace/setting")["trace_count"] == "0"
    client.update_trace_settings("vector", {"trace_rate": None, "trace_count": None})
    usual = {"trace_level": ["TIMESTAMPS"], "trace_rate": "0", "trace_count": "-1", "trace_mode": "opentelemetry"}
    assert traced.get("/v2/models/vector/trace/setting") == traced.get("/v2/trace/setting") == usual
    with refused("INVALID_ARGUMENT", "trace_rate"):
        client.update_trace_settings(None, {"trace_rate": "often"})
    with refused("UNIMPLEMENTED", "trace_file"):
        client.update_trace_settings(None, {"trace_file": "spans.json"})
    with refused("NOT_FOUND"):
        client.get_trace_settings("absent")


def test_a_client_cannot_set_the_context_as_a_parameter(traced, server):
    with refused("INVALID_ARGUMENT", "reserved"):
        traced.call("grpc-raw", "vector", np.uint8([1]), triton_trace="a")
    with refused("UNIMPLEMENTED", "--trace-config"):
        server.get("/v2/trace/setting")
