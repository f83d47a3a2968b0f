"""What only HTTP can say, from curl and from plain connections."""

import gzip
import json
import subprocess
import zlib

import numpy as np
import pytest
from wire import LARGE, LENGTH, fetch, http_request, refused, sample, tensor

LAB, ARITHMETIC = "/v2/models/lab/infer", "/v2/models/arithmetic/infer"
X = {"name": "x", "datatype": "UINT8", "shape": [2], "data": [1, 2]}


def curl(server, path, *args, body=None):
    command = ["curl", "-qsS", "--noproxy", "*", "-w", "%{http_code}", *args, f"http://{server.http}{path}"]
    output = subprocess.check_output(command, input=body)
    return int(output[-3:]), output[:-3]


def test_curl_routes(server):
    for path in ["/v2", "/v2/", "/v2/health/live", "/v2/health/ready", "/v2/models/lab/versions/1/ready"]:
        status, body = curl(server, path)
        assert status == 200 and json.loads(body), path
    assert curl(server, "/v2/nothing")[0] == 404
    assert curl(server, LAB)[0] == curl(server, "/v2/health/live", "-d", "")[0] == 405


@pytest.mark.parametrize("flags", [[], ["-H", "Transfer-Encoding: chunked"], ["--compressed"], ["--http1.0"]], ids=str)
def test_curl_inference(server, flags):
    status, body = curl(server, LAB, "-d", json.dumps({"inputs": [X], "outputs": [{"name": "next"}]}), *flags)
    assert (status, json.loads(body)["outputs"]) == (200, [X | {"name": "next", "data": [2, 3]}])
    x = sample("UINT8", (2 * LARGE,))  # large enough for "Expect: 100-continue"
    body, headers = http_request([tensor("x", x)], [{"name": "next"}])
    status, body = curl(server, LAB, "--data-binary", "@-", "-H", f"{LENGTH}: {headers[LENGTH]}", *flags, body=body)
    assert status == 200 and body.endswith((x + 1).tobytes())


def test_a_body_that_is_the_only_input(server):
    headers, body = fetch(server.http, "/v2/models/scale/infer", np.float32([1, 2]).tobytes(), {LENGTH: 0})
    assert np.frombuffer(body[int(headers[LENGTH]) :], "<f4").tolist() == [2, 4, 3]


def test_nested_data_unknown_keys_and_any_key_order(server):
    item = {
        "data": [["a", "é\n"], ["\U0001f600", ""]],
        "x": [{}],
        "shape": [2, 2],
        "datatype": "BYTES",
        "name": "BYTES",
    }
    reply = server.get(
        ARITHMETIC, {"later": {"a": [None]}, "inputs": [item], "outputs": [{"name": "BYTES.next", "y": 1}]}
    )
    assert reply["outputs"][0]["data"] == ["a!", "é\n!", "\U0001f600!", "!"]


def test_json_and_binary_tensors_in_one_call(server):
    inputs = [
        {"name": "INT8", "datatype": "INT8", "shape": [1, 1], "data": [5]},
        {"name": "INT16", "datatype": "INT16", "shape": [1, 1], "parameters": {"binary_data_size": 2}},
    ]
    outputs = [{"name": "INT8.next", "parameters": {"binary_data": True}}, {"name": "INT16.next"}]
    text = json.dumps({"inputs": inputs, "outputs": outputs}).encode()
    headers, body = fetch(server.http, ARITHMETIC, text + b"\0\1", {LENGTH: len(text)})
    reply = {output["name"]: output for output in json.loads(body[: int(headers[LENGTH])])["outputs"]}
    assert body[int(headers[LENGTH]) :] == b"\x10"
    assert reply["INT16.next"]["data"] == [769] and "parameters" not in reply["INT16.next"]


def test_bytes_that_json_cannot_hold(server):
    item = {"name": "BYTES", "datatype": "BYTES", "shape": [1, 1], "parameters": {"binary_data_size": 5}}
    text = json.dumps({"inputs": [item], "outputs": [{"name": "BYTES.same"}]}).encode()
    with refused("INVALID_ARGUMENT", "BYTES.same", "binary_data"):
        fetch(server.http, ARITHMETIC, text + b"\1\0\0\0\xff", {LENGTH: len(text)})


@pytest.mark.parametrize("body", [b"", b"[]", b'{"inputs": [', b'{"inputs": 1}', json.dumps({"inputs": [X]}) + "}"])
def test_malformed_json(server, body):
    with refused("INVALID_ARGUMENT"):
        fetch(server.http, LAB, body)


@pytest.mark.parametrize("value", [-1, 1.5, "1", None, True, 2**64])
def test_a_value_of_the_wrong_kind(server, value):
    with refused("INVALID_ARGUMENT", '"x"'):
        server.get(LAB, {"inputs": [X | {"data": [1, value]}]})


def test_binary_framing_that_does_not_add_up(server):
    body, headers = http_request([tensor("x", np.uint8([1, 2]))])
    cases = [
        (body + b"!", headers[LENGTH]),
        (body[:-1], headers[LENGTH]),
        (body, len(body) + 1),
        (body, -1),
        (body, "a"),
    ]
    for wrong, length in cases:
        with refused("INVALID_ARGUMENT"):
            fetch(server.http, LAB, wrong, {LENGTH: length})


def test_content_codings(server):
    text = json.dumps({"inputs": [X | {"shape": [4000], "data": [1] * 4000}], "outputs": [{"name": "next"}]}).encode()
    for accepted, coding, module in [("gzip", "gzip", gzip), ("gzip;q=0.1, deflate;q=0.9", "deflate", zlib)]:
        sent = {"Content-Encoding": coding, "Accept-Encoding": accepted}
        headers, body = fetch(server.http, LAB, module.compress(text), sent)
        assert headers["Content-Encoding"] == coding
        assert json.loads(module.decompress(body))["outputs"][0]["data"] == [2] * 4000
    with refused("UNIMPLEMENTED", "br"):
        fetch(server.http, LAB, text, {"Content-Encoding": "br"})
    with refused("INVALID_ARGUMENT"):
        fetch(server.http, LAB, gzip.compress(text)[:-12], {"Content-Encoding": "gzip"})
