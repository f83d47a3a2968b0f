"""The routes generate and generate_stream, with a plain HTTP client."""

import contextlib
import http.client
import json

import pytest
from servers import eventually
from wire import refused


@contextlib.contextmanager
def post(server, path, body):
    with contextlib.closing(http.client.HTTPConnection(server.http)) as connection:
        connection.request("POST", f"/v2/models/{path}", json.dumps(body))
        yield connection.getresponse()


def events(server, model, body):
    """Returns the status, and each event's object."""
    with post(server, f"{model}/generate_stream", body) as response:
        assert response.getheader("Content-Type") == "text/event-stream; charset=utf-8"
        *pieces, rest = response.read().decode().split("\n\n")
    assert rest == "" and all(piece.startswith("data: ") and "\n" not in piece for piece in pieces)
    return response.status, [json.loads(piece.removeprefix("data: ")) for piece in pieces]


def test_keys_become_inputs_or_parameters_and_the_reply_is_flat(server):
    body = {"id": "r1", "parameters": {"x": [1, 2], "warmth": 0.5}, "stream": False, "same": "a parameter comes first"}
    with post(server, "parameters/versions/1/generate", body) as response:
        assert response.read() == (
            b'{"id":"r1","model_name":"parameters","model_version":"1",'
            b'"same":"a parameter comes first","stream":false,"warmth":0.5}'
        )
    reply = server.get("/v2/models/vector/generate", {"x": 7})
    assert (reply["next"], reply["same"]) == (8, 7)
    assert server.get("/v2/models/vector/generate", {"x": []})["next"] == []


def test_elements_fill_the_last_free_dimension(server):
    reply = server.get("/v2/models/arithmetic/generate", {"BYTES": ["é\n", ""], "FP32": 1.5, "BOOL": [True]})
    assert (reply["BYTES.next"], reply["FP32.next"], reply["BOOL.next"]) == (["é\n!", "!"], 2.5, False)
    assert server.get("/v2/models/scores/generate", {"x": [1, 2, 3, 4, 5, 6]})["y"] == [1, 2, 3, 4, 5, 6]
    text = "long " * 100_000
    assert server.get("/v2/models/arithmetic/generate", {"BYTES": text})["BYTES.same"] == text


@pytest.mark.parametrize("route", ["generate", "generate_stream"])
@pytest.mark.parametrize(
    ("model", "body", "code", "why"),
    [
        ("scores", {"x": [1, 2]}, "INVALID_ARGUMENT", "its 2 elements do not fit the shape [-1,3]"),
        ("vector", {"x": "a"}, "INVALID_ARGUMENT", "no UINT8 value"),
        ("vector", {"x": 1, "y": [1]}, "INVALID_ARGUMENT", '"y" is not an input'),
        ("vector", {"x": 1, "parameters": {"x": 2}}, "INVALID_ARGUMENT", "given twice"),
        ("vector", b"[1]", "INVALID_ARGUMENT", "expected"),
        ("scores", {}, "INVALID_ARGUMENT", '"x"'),
        ("absent", {}, "NOT_FOUND", "absent"),
    ],
)
def test_a_bad_request_gets_a_plain_error(server, route, model, body, code, why):
    with refused(code, why):
        server.get(f"/v2/models/{model}/{route}", body)


@pytest.mark.parametrize("flag_last", [False, True])
def test_each_response_is_an_event(server, flag_last):
    status, got = events(server, "count", {"x": list(range(40)), "flag_last": flag_last})
    assert (status, [event["same"] for event in got]) == (200, list(range(40)))
    assert server.get("/v2/models/count/generate", {"x": 5, "flag_last": flag_last})["same"] == 5


def test_an_ordinary_model_gives_one_event_and_a_silent_one_none(server):
    assert [event["next"] for event in events(server, "vector", {"x": 1})[1]] == [2]
    assert events(server, "count", {"x": []}) == (200, [])


def test_the_first_response_decides_the_status_and_later_errors_are_events(server):
    status, got = events(server, "count", {"x": [1], "fail": True})
    assert (status, got[0]["same"], len(got)) == (200, 1, 2) and "failed as asked" in got[1]["error"]
    status, got = events(server, "count", {"x": [1, 2], "stumble": True})
    assert (status, [event.get("same") for event in got]) == (500, [None, 1, None, 2])


@pytest.mark.parametrize(("x", "count"), [([], "none"), ([1, 2], "several")])
def test_generate_needs_exactly_one_response(server, x, count):
    with refused("INVALID_ARGUMENT", "exactly 1 response", count):
        server.get("/v2/models/count/generate", {"x": x})


@pytest.mark.parametrize("route", ["generate", "generate_stream"])
def test_a_client_that_leaves_cancels_its_call(server, gate, route):
    with contextlib.closing(http.client.HTTPConnection(server.http)) as connection:
        connection.request("POST", f"/v2/models/count/{route}", json.dumps({"x": 1, "gate": gate}))
        gate.wait("reached")
    gate.wait("cancelled")
    eventually(lambda: server.held() == 0)


def test_a_client_that_leaves_in_the_middle_of_a_stream_frees_everything(server):
    with post(server, "count/generate_stream", {"x": [1] * 200, "width": 200_000}) as response:
        assert json.loads(response.readline().removeprefix(b"data: "))["same"] == [1] * 200_000
    eventually(lambda: server.held() == 0)


def test_an_error_names_the_model_as_its_client_does(server):
    with refused("UNAVAILABLE", 'lost the link to model "vector" (pid'):
        server.get("/v2/models/vector/generate", {"x": 1, "die": True})
    assert server.get("/v2/models/vector/generate", {"x": 1})["next"] == 2
