"""More work than the daemon has room for. TENSORDUCT_TEST_SCALE=4 runs it at a budget of 256 MiB."""

import concurrent.futures
import contextlib
import gzip
import http.client
import json
import os
import resource
import socket
import time

import grpc
import numpy as np
import pytest
from servers import eventually
from tritonclient.grpc import service_pb2_grpc
from wire import DOORS, LARGE, LENGTH, RAW_DOORS, assert_same, fetch, grpc_request, http_request, refused, tensor

BUDGET = 64 * LARGE * int(os.environ.get("TENSORDUCT_TEST_SCALE", "1"))
EIGHTH = BUDGET // 8
ONE = np.uint8([1])
NEXT = [{"name": "next"}]
PATH = "/v2/models/sized/infer"


@pytest.fixture(scope="module")
def tight(serve):
    """Its timeouts are longer than a test may take, so no test passes by waiting for one."""
    flags = ["--budget", str(BUDGET), "--transfer-timeout", "10m", "--admission-timeout", "10m"]
    server = serve(["sized", "other", "vector", "count"], *flags)
    for model in ("sized", "other", "vector"):
        server.call("grpc-raw", model, ONE)
    server.idle = server.memory("VmRSS")
    return server


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def crowd():
    pool = concurrent.futures.ThreadPoolExecutor(100)
    yield pool
    pool.shutdown(wait=False)


def ones(size):
    return np.ones(size + 7, np.uint8)  # their sum is 7, modulo 256


def own_connection(cleanup, server):
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.max_receive_message_length", -1)]
    return service_pb2_grpc.GRPCInferenceServiceStub(cleanup.enter_context(grpc.insecure_channel(server.grpc, options)))


def dial(cleanup, address):
    return cleanup.enter_context(socket.create_connection(address.split(":")))


def post(model, x, **parameters):
    """Returns all the bytes of a binary request."""
    body, headers = http_request([tensor("x", x)], NEXT, parameters)
    lines = [f"{key}: {value}\r\n" for key, value in (headers | {"Host": "a", "Content-Length": len(body)}).items()]
    return f"POST /v2/models/{model}/infer HTTP/1.1\r\n{''.join(lines)}\r\n".encode() + body


def answer(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response


def assert_serves(server, model):
    for door in RAW_DOORS:
        assert server.call(door, model, ONE)["next"] == 1
        assert_same(server.call(door, model, ones(EIGHTH), width=EIGHTH)["next"], np.full(EIGHTH, 7, np.uint8))


@contextlib.contextmanager
def bounded(server):
    """Holds the daemon to twice its budget, and to giving the memory back."""
    with open(f"/proc/{server.daemon.pid}/clear_refs", "w") as file:
        file.write("5")  # resets the peak
    yield
    peak = server.memory("VmHWM") - server.idle
    assert peak <= 2 * BUDGET
    eventually(lambda: server.memory("VmRSS") - server.idle < 16 * LARGE + BUDGET / 8)
    print(f"MiB above idle: {peak >> 20} at the peak, then {(server.memory('VmRSS') - server.idle) >> 20}")


def test_bodies_that_inflate(tight, crowd):
    count = BUDGET * 60 // 256 // 8
    head = json.dumps({"name": "x", "datatype": "UINT8", "shape": [count + 1]})[:-1].encode()
    body = gzip.compress(b'{"inputs": [' + head + b', "data": [' + b"0,      " * count + b"7]}]}")
    with bounded(tight):
        calls = [crowd.submit(fetch, tight.http, PATH, body, {"Content-Encoding": "gzip"}) for _ in range(16)]
        assert [json.loads(call.result()[1])["outputs"][0]["data"] for call in calls] == [[7]] * 16


@pytest.mark.parametrize("how", ["one connection", "many connections", "stream", "compressed", "typed", "http"])
def test_many_large_requests(tight, cleanup, crowd, how):
    x = tensor("x", ones(EIGHTH))
    request = grpc_request("sized", [x], raw=how != "typed")
    count = {"compressed": 24, "typed": 10}.get(how, 64)
    with bounded(tight):
        if how == "stream":
            replies = [reply.infer_response for reply in tight.rpc.ModelStreamInfer(iter([request] * count))]
            got = [reply.raw_output_contents[0] for reply in replies]
        elif how == "http":
            body, headers = http_request([x])
            got = [reply[-1:] for _, reply in crowd.map(lambda _: fetch(tight.http, PATH, body, headers), range(count))]
        else:
            rpcs = [own_connection(cleanup, tight) if how == "many connections" else tight.rpc for _ in range(count)]
            compression = grpc.Compression.Gzip if how == "compressed" else None
            calls = [rpc.ModelInfer.future(request, compression=compression) for rpc in rpcs]
            got = [call.result().raw_output_contents[0] for call in calls]
        assert got == [b"\7"] * count


@pytest.mark.parametrize("headers", [{}, {"Accept-Encoding": "gzip"}])
def test_large_json_replies(tight, crowd, headers):
    width = EIGHTH // 2
    body, _ = http_request([tensor("x", np.uint8([200]))], NEXT, {"width": width}, raw=False)

    def call(_):
        text = fetch(tight.http, PATH, body, headers)[1]
        return (gzip.decompress(text) if headers else text).endswith(b'"data":[' + b"200," * (width - 1) + b"200]}]}")

    with bounded(tight):
        assert all(crowd.map(call, range(8)))


@pytest.mark.parametrize("door", RAW_DOORS)
def test_one_request_may_be_larger_than_the_allowance(tight, door):
    assert tight.call(door, "sized", ones(40 * LARGE))["next"] == 7


@pytest.mark.parametrize("door", RAW_DOORS)
def test_a_hundred_calls_at_once(tight, crowd, door):
    def call(value):
        x = np.full(BUDGET // 32, value, np.uint8)
        return (tight.call(door, "vector", x, ["next"])["next"] == value + 1).all()

    assert all(crowd.map(call, range(100)))


def test_a_stream_behind_a_slow_first_call(tight, gate):
    x = [tensor("x", ones(BUDGET // 32))]
    requests = [grpc_request("other", x, NEXT, {"gate": gate})]
    requests += [grpc_request("sized", x, NEXT, {"width": BUDGET // 32}, id=str(i)) for i in range(47)]
    replies = tight.rpc.ModelStreamInfer(iter(requests))
    gate.wait("reached")
    eventually(lambda: tight.held() > EIGHTH)
    assert tight.call("http-binary", "vector", ones(EIGHTH), ["next"])["next"][0] == 2
    gate.open()
    assert [(r.error_message, r.infer_response.id) for r in replies] == [("", request.id) for request in requests]


@pytest.mark.parametrize("door", RAW_DOORS)
def test_large_requests_to_a_slow_model_leave_room_for_others(tight, crowd, gate, door):
    x = ones(EIGHTH)
    calls = [crowd.submit(tight.call, door, "sized", x, gate=gate) for _ in range(12)]
    eventually(lambda: tight.in_flight() >= 2)
    assert_serves(tight, "other")
    gate.open()
    assert [call.result()["next"] for call in calls] == [7] * 12


@pytest.mark.parametrize("how", ["http", "streams", "streams on the others' connection", "decoupled"])
def test_unread_replies_give_way(tight, cleanup, how):
    for _ in range(10):
        if how == "http":
            dial(cleanup, tight.http).sendall(post("sized", ONE, width=EIGHTH))
            continue
        rpc = tight.rpc if "connection" in how else own_connection(cleanup, tight)
        model, values, count = ("count", [1] * 4, 1) if how == "decoupled" else ("sized", [1], 4)
        request = grpc_request(model, [tensor("x", np.uint8(values))], (), {"width": EIGHTH})
        cleanup.callback(rpc.ModelStreamInfer(iter([request] * count)).cancel)
    eventually(lambda: tight.held() >= (2 * EIGHTH if "streams" in how else 6 * EIGHTH))
    assert_serves(tight, "sized")
    cleanup.close()
    eventually(lambda: not tight.held())


def test_a_steady_reader_keeps_its_reply_while_unread_ones_give_way(tight, cleanup, crowd):
    steady = dial(cleanup, tight.http)
    steady.sendall(post("sized", ONE, width=2 * EIGHTH))
    response, parts = answer(steady), []

    def crowd_it():
        for _ in range(8):
            dial(cleanup, tight.http).sendall(post("sized", ONE, width=EIGHTH))
        eventually(lambda: tight.held() >= 6 * EIGHTH)
        assert_serves(tight, "sized")

    others = crowd.submit(crowd_it)
    while not others.done():
        parts.append(response.read(16 << 10))
        time.sleep(0.02)
    others.result()
    assert b"".join([*parts, response.read()]).endswith(b"}" + b"\1" * 2 * EIGHTH)


@pytest.mark.parametrize("form", ["binary", "json"])
def test_slow_senders_hold_nobody_up_and_are_served(tight, cleanup, form):
    request = post("sized", ones(EIGHTH))
    if form == "json":
        body = b" " * EIGHTH + http_request([tensor("x", np.uint8([7]))], NEXT, {"binary_data_output": True}, False)[0]
        request = f"POST {PATH} HTTP/1.1\r\nHost: a\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body
    senders, start = [dial(cleanup, tight.http) for _ in range(12)], 50_000
    for sender in senders:
        sender.sendall(request[:start])
    with concurrent.futures.ThreadPoolExecutor(len(senders)) as pool:
        others = pool.submit(assert_serves, tight, "sized")
        while not others.done():
            for sender in senders:
                sender.sendall(request[start : start + 1])
            start += 1
            time.sleep(0.05)
        others.result()

        def finish(sender):
            sender.sendall(request[start:])
            return answer(sender).read()[-1]

        assert list(pool.map(finish, senders)) == [7] * len(senders)


def test_senders_that_stop_near_the_end_give_way(tight, cleanup, crowd):
    request = post("sized", ones(2 * EIGHTH - LARGE))[:-1]
    sent = [crowd.submit(dial(cleanup, tight.http).sendall, request) for _ in range(4)]
    eventually(lambda: sum(each.done() for each in sent) >= 3)
    assert_serves(tight, "sized")


@pytest.fixture
def descriptors():
    """Lets this process have more connections than the daemon can."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


@pytest.mark.parametrize("how", ["stream", "unary", "http"])
def test_small_requests_to_a_slow_model_leave_places_for_others(tight, cleanup, descriptors, gate, how):
    tight.call("grpc-raw", "sized", ONE)  # a stream is held back if its model's last reply was large
    request = grpc_request("sized", [tensor("x", ONE)], NEXT, {"gate": gate})
    if how == "stream":
        replies = tight.rpc.ModelStreamInfer(iter([request] * 1500))
    elif how == "unary":
        calls = [tight.rpc.ModelInfer.future(request) for _ in range(1500)]
        eventually(lambda: sum(call.done() for call in calls) == 1500 - 1024)
    else:
        calls = [dial(cleanup, tight.http) for _ in range(1500)]
        for call in calls:
            call.sendall(post("sized", ONE, gate=gate))
    eventually(lambda: tight.in_flight() > 600)
    assert [tight.call(door, "other", ONE)["next"] for door in DOORS] == [1] * len(DOORS)
    gate.open()
    if how == "stream":
        assert [reply.error_message for reply in replies] == [""] * 1500
    elif how == "unary":
        assert sorted(call.code().name for call in calls) == ["OK"] * 1024 + ["UNAVAILABLE"] * 476
    else:
        statuses = [answer(call).status for call in calls]
        assert set(statuses) <= {200, 503} and statuses.count(200) >= 1024


@pytest.fixture(scope="module")
def cramped(serve):
    flags = ["--budget", "16MiB", "--admission-timeout", "1s", "--transfer-timeout", "3s"]
    return serve(["sized", "vector", "count"], *flags, descriptors=1024)


@pytest.mark.parametrize("kind", ["keep-alive", "silent http", "silent grpc", "silent metrics", "idle grpc"])
def test_idle_connections_give_way(cramped, cleanup, descriptors, crowd, gate, kind):
    busy = [crowd.submit(cramped.call, door, "sized", ONE, gate=gate) for door in RAW_DOORS]
    eventually(lambda: cramped.in_flight() == 2)
    for _ in range(1050):
        connection = dial(cleanup, cramped.http if kind == "keep-alive" else getattr(cramped, kind.split()[1]))
        if kind == "keep-alive":
            connection.sendall(b"GET /v2/health/live HTTP/1.1\r\nHost: a\r\n\r\n")
            assert answer(connection).read()
        elif kind == "idle grpc":
            connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\0\0\0\4\0\0\0\0\0")  # with empty SETTINGS
            assert connection.recv(100)
    assert cramped.get("/v2/health/live")["live"] and cramped.families()
    assert own_connection(cleanup, cramped).ModelInfer(grpc_request("vector", [tensor("x", ONE)])).outputs
    assert len(os.listdir(f"/proc/{cramped.daemon.pid}/fd")) < 900
    gate.open()
    assert [call.result()["next"] for call in busy] == [1, 1]
    if kind == "keep-alive":
        with refused("UNAVAILABLE"):
            cramped.call("http-binary", "vector", ONE, die=True)
        assert cramped.call("http-binary", "vector", ONE)["next"] == 2


def test_health_checks_answer_when_every_connection_is_busy(cramped, cleanup, descriptors, gate):
    calls = []
    for _ in range(1050):
        calls.append(dial(cleanup, cramped.http))
        calls[-1].sendall(post("sized", ONE, gate=gate))
    assert cramped.get("/v2/health/live")["live"]
    assert [cramped.call(door, "vector", ONE)["next"] for door in RAW_DOORS] == [2, 2]
    gate.open()
    assert {answer(call).status for call in calls} == {200, 503}


def test_a_wait_with_no_progress_ends_and_can_be_retried(cramped, crowd, gate):
    x = ones(5 * LARGE)
    first = crowd.submit(cramped.call, "grpc-raw", "sized", x, gate=gate)
    gate.wait("reached")
    for door in RAW_DOORS:
        with refused("UNAVAILABLE", "no room"):
            cramped.call(door, "sized", x)
    with refused("DEADLINE_EXCEEDED"):
        cramped.rpc.ModelInfer(grpc_request("sized", [tensor("x", x)]), timeout=0.2)
    requests = [grpc_request("sized", [tensor("x", x)], id="a"), grpc_request("vector", [tensor("x", ONE)], id="b")]
    a, b = cramped.rpc.ModelStreamInfer(iter(requests))
    assert (a.infer_response.id, b.infer_response.id, b.error_message) == ("a", "b", "")
    assert "no room" in a.error_message
    gate.open()
    assert first.result()["next"] == cramped.call("http-binary", "sized", x)["next"] == 7


def test_what_can_never_fit_is_not_to_be_retried(cramped):
    for door, code in [("http-binary", "INVALID_ARGUMENT"), ("grpc-raw", "RESOURCE_EXHAUSTED")]:
        with refused(code, "can never fit"):
            cramped.call(door, "sized", ones(20 * LARGE))
    requests = [grpc_request("sized", [tensor("x", x)]) for x in (ones(20 * LARGE), ONE)]
    large, small = cramped.rpc.ModelStreamInfer(iter(requests))
    assert "can never fit" in large.error_message and small.infer_response.raw_output_contents == [b"\1"]


def test_a_model_that_is_short_of_something_is_to_be_retried(server):
    for door, code in [("http-json", "UNAVAILABLE"), ("grpc-raw", "RESOURCE_EXHAUSTED")]:
        with refused(code, "out of handles"):
            server.call(door, "gopher", ONE, exhausted="out of handles")
    with refused("INVALID_ARGUMENT", "can never fit"):
        server.call("http-json", "gopher", ONE, blank=2**40)


def test_cancelled_streams_leave_nothing_behind(cramped, cleanup, gate):
    rpc = own_connection(cleanup, cramped)
    lasting = rpc.ModelInfer.future(grpc_request("sized", [tensor("x", ONE)], NEXT, {"gate": gate}))
    request = grpc_request("count", [tensor("x", np.zeros(20, np.uint8))], (), {"width": 64 << 10})
    for _ in range(300):
        replies = rpc.ModelStreamInfer(iter([request]))
        next(replies)
        replies.cancel()
    clock = dial(cleanup, cramped.http)  # it is closed once the transfer timeout has passed
    assert clock.recv(1) == b""
    gate.open()
    assert lasting.result().raw_output_contents == [b"\1"]
    eventually(lambda: not cramped.held())


def test_a_reply_that_is_cut_is_an_error_and_spares_its_connection(cramped, cleanup, gate):
    rpc = own_connection(cleanup, cramped)
    lasting = rpc.ModelInfer.future(grpc_request("vector", [tensor("x", ONE)], NEXT, {"gate": gate}))
    gate.wait("reached")
    request = grpc_request("sized", [tensor("x", ONE)], NEXT, {"width": 8 * LARGE})
    replies = rpc.ModelStreamInfer(iter([request] * 20))
    assert next(replies).infer_response.raw_output_contents == [b"\1" * 8 * LARGE]
    eventually(lambda: cramped.held() == 1)
    with refused("UNAVAILABLE", "the client", "a reply"):
        for reply in replies:
            assert reply.infer_response.raw_output_contents == [b"\1" * 8 * LARGE]
    gate.open()
    assert lasting.result().raw_output_contents == [b"\2"]


def test_json_text_of_any_length_arrives_whole(server):
    texts = np.array([[('é"€\n' * 20_000).encode(), b""], [b"a" * 16384, "𝄞".encode() * 9000]], object)
    numbers = np.arange(30_000, dtype="i8").reshape(3, -1)
    outputs = [{"name": "BYTES.same"}, {"name": "INT64.same"}]
    got = server.infer("http-json", "arithmetic", [tensor("BYTES", texts), tensor("INT64", numbers)], outputs)
    assert_same(got["BYTES.same"], texts)
    assert_same(got["INT64.same"], numbers)
    outputs[1]["parameters"] = {"binary_data": True}
    request = http_request([tensor("BYTES", texts), tensor("INT64", numbers)], outputs, raw=False)
    headers, body = fetch(server.http, "/v2/models/arithmetic/infer", *request)
    assert body[int(headers[LENGTH]) :] == numbers.tobytes()


def test_a_steady_reader_may_take_longer_than_the_transfer_timeout_in_all(cramped, cleanup):
    requests = [grpc_request("sized", [tensor("x", np.uint8([i]))], (), {"width": LARGE}) for i in range(150)]
    got = []
    for reply in own_connection(cleanup, cramped).ModelStreamInfer(iter(requests)):
        got.append(reply.infer_response.raw_output_contents[0][-1])
        time.sleep(0.025)
    assert got == list(range(150))
