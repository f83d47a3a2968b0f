"""Streaming inference, and cancellation."""

import asyncio
import http.client
import queue

import numpy as np
import pytest
import tritonclient.grpc.aio
from servers import eventually
from wire import LARGE, grpc_request, http_request, refused, tensor

EMPTY_FINAL = {"triton_enable_empty_final_response": True}


def request(model, values, name="", **parameters):
    return grpc_request(model, [tensor("x", np.uint8(values))], [{"name": "same"}], parameters, id=name)


def summary(reply):
    """Returns a reply's id, values and final flag."""
    return reply.id, list(b"".join(reply.raw_output_contents)), reply.parameters["triton_final_response"].bool_param


def stream(server, *requests, **options):
    return list(server.rpc.ModelStreamInfer(iter(requests), **options))


def test_tritonclient_stream(server, connect):
    client, replies = connect("grpc", server), queue.SimpleQueue()
    client.start_stream(lambda result, error: replies.put(error or summary(result.get_response())))
    for name, values in [("a", [1, 2]), ("b", []), ("c", [3])]:
        inputs = [client.input("x", np.uint8(values))]
        client.async_stream_infer("count", inputs, request_id=name, enable_empty_final_response=True)
    client.stop_stream()
    got = sorted((replies.get() for _ in range(replies.qsize())), key=lambda reply: reply[0])
    assert got == [
        ("a", [1], False),
        ("a", [2], False),
        ("a", [], True),
        ("b", [], True),
        ("c", [3], False),
        ("c", [], True),
    ]


def test_tritonclient_stream_with_asyncio(server):
    async def requests():
        x = tritonclient.grpc.InferInput("x", [200], "UINT8").set_data_from_numpy(np.arange(200, dtype="u1"))
        yield {"model_name": "count", "inputs": [x]}

    async def run():
        async with tritonclient.grpc.aio.InferenceServerClient(server.grpc) as client:
            return [error or result.as_numpy("same").item() async for result, error in client.stream_infer(requests())]

    assert asyncio.run(run()) == list(range(200))


def test_final_flags(server):
    for model, parameters, want in [
        ("count", {}, [([1], False), ([2], False)]),
        ("count", {"flag_last": True}, [([1], False), ([2], True)]),
        ("count", {"flag_last": True, **EMPTY_FINAL}, [([1], False), ([2], True)]),
        ("vector", EMPTY_FINAL, [([1, 2], True)]),
        ("lab", {}, [([1, 2], True)]),
    ]:
        assert [summary(r.infer_response)[1:] for r in stream(server, request(model, [1, 2], **parameters))] == want
    assert server.rpc.ModelInfer(request("lab", [1], **EMPTY_FINAL)).raw_output_contents == [b"\1"]


@pytest.mark.parametrize("model", ["lab", "vector"])
def test_ordinary_models_answer_in_order(server, model):
    replies = stream(server, *(request(model, [i], str(i), sleep=50 - i) for i in range(50)))
    assert [summary(reply.infer_response) for reply in replies] == [(str(i), [i], True) for i in range(50)]


def test_an_error_response_does_not_end_a_decoupled_request(server):
    stumbles = request("count", [1, 2], "a", stumble=True, **EMPTY_FINAL)
    assert [(reply.error_message, *summary(reply.infer_response)) for reply in stream(server, stumbles)] == [
        ("stumbled at 1", "a", [], False),
        ("", "a", [1], False),
        ("stumbled at 2", "a", [], False),
        ("", "a", [2], False),
        ("", "a", [], True),
    ]
    with refused("INTERNAL", "stumbled at 1"):
        stream(server, stumbles, metadata=[("triton_grpc_error", "true")])
    eventually(lambda: server.held() == 0)


def test_an_error_leaves_the_stream_open(server):
    requests = [
        request("absent", [1], "a"),
        request("vector", [1], "b", fail=True),
        request("count", [], "c", fail=True),
    ]
    replies = stream(server, *requests, request("lab", [[1]], "d"), request("lab", [1], "e"))
    errors = {reply.infer_response.id: reply.error_message for reply in replies}
    assert len(replies) == 5 and errors["e"] == ""
    for name, fragment in zip("abcd", ["absent", "failed as asked", "failed as asked", '"x"'], strict=True):
        assert fragment in errors[name]
    with refused("NOT_FOUND", "absent"):
        stream(server, *requests[:1], metadata=[("triton_grpc_error", "true")])


@pytest.mark.parametrize("model", ["vector", "gopher"])
@pytest.mark.parametrize("how", ["unary", "stream", "http"])
def test_cancellation_reaches_the_model(server, gate, model, how):
    x = np.zeros(LARGE, np.uint8)
    if how == "http":
        connection = http.client.HTTPConnection(server.http)
        connection.request("POST", f"/v2/models/{model}/infer", *http_request([tensor("x", x)], (), {"gate": gate}))
        cancel = connection.close
    elif how == "unary":
        cancel = server.rpc.ModelInfer.future(request(model, x, gate=gate)).cancel
    else:
        cancel = server.rpc.ModelStreamInfer(iter([request(model, x, gate=gate)])).cancel
    gate.wait("reached")
    assert server.held()
    cancel()
    gate.wait("cancelled")
    eventually(lambda: not server.held())


def test_cancelling_a_decoupled_model(server, connect, gate):
    client, replies = connect("grpc", server), queue.SimpleQueue()
    client.start_stream(lambda result, error: replies.put(error))
    client.async_stream_infer("count", [client.input("x", np.uint8([1]))], parameters={"gate": str(gate)})
    gate.wait("reached")
    client.stop_stream(cancel_requests=True)
    gate.wait("cancelled")
    assert "CANCELLED" in replies.get().status()


def test_a_deadline_ends_the_call(server):
    with refused("DEADLINE_EXCEEDED"):
        server.rpc.ModelInfer(request("lab", [1], block=True), timeout=0.2)
    eventually(lambda: not server.held())


def test_the_standard_health_service(server):
    assert server.channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01"  # status: SERVING
