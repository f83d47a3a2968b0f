"""Each stated limit, and clients that stall or vanish."""

import contextlib
import gzip
import json
import socket
import threading
import types

import grpc
import numpy as np
import pytest
from servers import eventually
from tritonclient.grpc import service_pb2_grpc
from wire import (
    DOORS,
    FAILURES,
    LARGE,
    RAW_DOORS,
    TYPES_PARAMETERS,
    assert_same,
    fetch,
    grpc_request,
    http_request,
    infer,
    refused,
    tensor,
)

ONE = np.uint8([1])
BULK = np.zeros(20 * LARGE, np.uint8)  # more than sockets buffer, and over half of the strict door's and stub's budgets


@pytest.fixture(scope="module")
def strict(serve):
    flags = ["--max-requests", "2", "--transfer-timeout", "2s", "--http-max-input-size", str(24 * LARGE)]
    return serve(["gopher", "count"], *flags, "--budget", "64MiB", budget="32MiB")


def test_json_nesting(server):
    def call(depth):
        request = json.loads(http_request([tensor("x", ONE)], raw=False)[0])
        text = json.dumps(request)[:-1] + f', "deep": {"[" * depth}{"]" * depth}}}'
        return server.get("/v2/models/lab/infer", text.encode())

    assert call(99)["outputs"]
    for depth in (101, 1_000_000):
        with refused("INVALID_ARGUMENT", "100"):
            call(depth)


@pytest.mark.parametrize("door", DOORS)
def test_rank_tensor_count_and_parameters(server, door):
    got = server.infer(door, "types", [tensor("UINT8", ONE, shape=[1] * 64)], ["UINT8.next"], TYPES_PARAMETERS)
    assert got["UINT8.next"].shape == (1,) * 64
    with refused("INVALID_ARGUMENT", "64"):
        server.infer(door, "types", [tensor("UINT8", ONE, shape=[1] * 65)], (), TYPES_PARAMETERS)
    with refused("INVALID_ARGUMENT", "512"):
        server.infer(door, "lab", [tensor(f"x{i}", ONE) for i in range(513)])
    with refused("INVALID_ARGUMENT", "512"):
        server.call(door, "lab", ONE, [f"y{i}" for i in range(513)])
    assert server.call(door, "lab", ONE, text="a" * 60_000)["next"] == 2
    with refused("INVALID_ARGUMENT", "parameter"):
        server.call(door, "lab", ONE, text="a" * 65_537)


def test_http_input_size(server, strict):
    for host, limit in [(server, 64 * LARGE), (strict, 24 * LARGE)]:
        with refused("INVALID_ARGUMENT", "--http-max-input-size"):  # with no wait for the body
            fetch(host.http, "/v2/models/gopher/infer", b"", {"Content-Length": limit + 1})
    body, headers = http_request([tensor("x", np.zeros(24 * LARGE, np.uint8))])
    for sent, more in [(gzip.compress(body, 1), {"Content-Encoding": "gzip"}), (iter([body]), {})]:
        with refused("INVALID_ARGUMENT", "--http-max-input-size"):
            fetch(strict.http, "/v2/models/gopher/infer", sent, headers | more)


def test_a_reply_too_large_for_grpc(server):
    with refused("RESOURCE_EXHAUSTED", "shared memory"):
        server.call("grpc-raw", "gopher", ONE, ["next"], blank=2**31)
    request = grpc_request("gopher", [tensor("x", ONE)], [{"name": "next"}], {"blank": 2**31})
    (reply,) = server.rpc.ModelStreamInfer(iter([request]))
    assert "shared memory" in reply.error_message
    eventually(lambda: not server.held())


def test_concurrent_requests(strict, pool, gate):
    calls = [pool.submit(strict.call, door, "gopher", ONE, gate=gate) for door in RAW_DOORS]
    eventually(lambda: strict.in_flight() == 2)
    for door in DOORS:
        with refused("UNAVAILABLE", "--max-requests"):
            strict.call(door, "gopher", ONE)
    assert strict.get("/v2/health/ready")["ready"]
    gate.open()
    assert [call.result()["next"] for call in calls] == [2, 2]
    assert strict.call("grpc-raw", "gopher", ONE)["next"] == 2


def test_the_transfer_timeout_spares_slow_models_and_idle_streams(strict, pool, gate):
    def requests():
        yield grpc_request("gopher", [tensor("x", ONE)])
        idle.wait()
        yield grpc_request("gopher", [tensor("x", ONE)])

    idle = threading.Event()
    replies = strict.rpc.ModelStreamInfer(requests())
    first = next(replies)
    calls = [pool.submit(strict.call, door, "gopher", ONE, gate=gate) for door in RAW_DOORS]
    eventually(lambda: strict.in_flight() == 2)
    host, port = strict.http.split(":")
    with socket.create_connection((host, port)) as clock:  # half a request, which is closed once the timeout has passed
        clock.sendall(b"POST /v2/models/gopher/infer HTTP/1.1\r\n")
        while clock.recv(4096):
            pass
    gate.open()
    assert [call.result()["next"] for call in calls] == [2, 2]
    idle.set()
    assert list(replies) == [first]


@contextlib.contextmanager
def choked(server, door, pool, direction):
    """Makes a call through a relay that stops after 1 MiB in one direction, and yields it once that has happened."""
    host, port = (server.grpc if door.startswith("grpc") else server.http).split(":")
    stalled = threading.Event()

    def relay(source, sink, allowance):
        with contextlib.suppress(OSError):
            while allowance > 0 and (data := source.recv(65536)):
                sink.sendall(data)
                allowance -= len(data)
            if allowance <= 0:
                stalled.set()
                while direction == "request" and source.recv(65536):  # so that the client goes on to read
                    pass
                return
        hang_up(sink)

    def hang_up(end):
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)

    with contextlib.ExitStack() as cleanup:
        listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        channel = cleanup.enter_context(grpc.insecure_channel(address, [("grpc.max_receive_message_length", -1)]))
        front = types.SimpleNamespace(http=address, rpc=service_pb2_grpc.GRPCInferenceServiceStub(channel))
        inputs = [tensor("x", BULK)]
        if door == "grpc-stream":
            call = pool.submit(list, front.rpc.ModelStreamInfer(iter([grpc_request("gopher", inputs)])))
        else:
            call = pool.submit(infer, front, door, "gopher", inputs, ["same", "next"])
        near = cleanup.enter_context(listener.accept()[0])
        far = cleanup.enter_context(socket.create_connection((host, port)))
        for source, sink, name in [(near, far, "request"), (far, near, "reply")]:
            cleanup.callback(hang_up, source)
            pool.submit(relay, source, sink, LARGE if name == direction else np.inf)
        eventually(lambda: stalled.is_set() or call.done())
        assert stalled.is_set(), call.exception()
        yield call


def assert_recovers(server, door):
    eventually(lambda: not server.held())
    assert_same(server.call(door, "gopher", BULK, ["next"])["next"], BULK + 1)


@pytest.mark.parametrize("door", RAW_DOORS)
def test_a_stalled_request_is_dropped(strict, pool, door):
    with choked(strict, door, pool, "request") as call:
        assert isinstance(call.exception(15), (*FAILURES, OSError))
        assert_recovers(strict, "http-binary")


@pytest.mark.parametrize("door", RAW_DOORS)
def test_a_stalled_reply_gives_its_memory_back(strict, pool, door):
    with choked(strict, door, pool, "reply") as call:
        assert_recovers(strict, door)
        assert not call.done()


def test_a_stream_that_is_never_read_gives_its_memory_back(strict):
    request = grpc_request("count", [tensor("x", np.zeros(200, np.uint8))], [{"name": "same"}], {"width": LARGE})
    with grpc.insecure_channel(strict.grpc, [("grpc.use_local_subchannel_pool", 1)]) as channel:
        replies = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelStreamInfer(iter([request]))
        assert len(next(replies).infer_response.raw_output_contents[0]) == LARGE
        assert_recovers(strict, "grpc-raw")
        with refused(None):
            list(replies)


@pytest.mark.parametrize("direction", ["request", "reply"])
@pytest.mark.parametrize("door", RAW_DOORS)
def test_a_client_that_vanishes(server, pool, door, direction):
    with choked(server, door, pool, direction):
        assert direction == "request" or server.held()
        assert server.call(door, "gopher", ONE)["next"] == 2
    assert_recovers(server, door)
