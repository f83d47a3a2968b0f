"""One queue, sequences and statistics, through the doors and ensembles, with Python models."""

import os
import queue
import signal

import numpy as np
import pytest
from servers import declare, eventually
from wire import grpc_request, refused, tensor

TOTALS = """
import json, os, time
import numpy as np
import triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        return [self.answer(request, len(requests)) for request in requests]

    def answer(self, request, batch):
        inputs = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
        x, parameters = inputs["x"], json.loads(request.parameters())
        if "before" not in inputs and "gate" in parameters:
            while not os.path.exists(parameters["gate"]):
                time.sleep(0.002)
            return pb.InferenceResponse(error=pb.TritonError("failed as asked"))
        if "before" not in inputs:
            time.sleep(x.flat[0] % 3 / 1000)  # so that two instances finish out of order
        y = 3 * inputs.get("before", 0) + x  # which depends on the order
        outputs = {"y": y, "after": y, "pid": np.full_like(x, os.getpid()), "batch": np.full_like(x, batch)}
        marks = {"sequence_id": 77} if "before" not in inputs and parameters.get("rename") else None
        return pb.InferenceResponse([pb.Tensor(name, value) for name, value in outputs.items()], parameters=marks)
"""
TENSORS = declare("input", "x", "INT64", [1]) + "".join(declare("output", name, "INT64", [1]) for name in ("y", "pid"))
STEP = (
    "max_batch_size: 8 instance_group { count: 2 kind: KIND_CPU }" + TENSORS + declare("output", "batch", "INT64", [1])
)
STATEFUL = f"""{STEP} sequence_batching {{
    max_sequence_idle_microseconds: 600000000 oldest {{ max_candidate_sequences: 3 }}
    state {{
        input_name: "before" output_name: "after" data_type: TYPE_INT64 dims: 1
        initial_state {{ name: "zero" data_type: TYPE_INT64 dims: 1 zero_data: true }}
    }}
}}"""


def load(server, name):
    server.get(f"/v2/repository/models/{name}/load", {})


def add_chain(server, name, *steps):
    config = f'platform: "ensemble" max_batch_size: 8 {TENSORS} ensemble_scheduling {{'
    for i, step in enumerate(steps):
        last = i == len(steps) - 1
        config += f'step {{ model_name: "{step}" input_map {{ key: "x" value: "{f"t{i}" if i else "x"}" }}'
        config += f'output_map {{ key: "y" value: "{"y" if last else f"t{i + 1}"}" }}'
        config += 'output_map { key: "pid" value: "pid" } }' if last else "}"
    (server.directory / "models" / name).mkdir()
    (server.directory / "models" / name / "config.pbtxt").write_text(config + "}")
    load(server, name)


@pytest.fixture(scope="module")
def server(serve):
    server = serve([], "--model-control-mode=explicit", "--exit-timeout-secs=60")
    server.add("totals", STATEFUL, TOTALS)
    server.add("shuffles", STEP, TOTALS)
    server.add("eights", STEP + "dynamic_batching { max_queue_delay_microseconds: 600000000 }", TOTALS)
    add_chain(server, "chain", "shuffles", "totals")
    add_chain(server, "to_eights", "eights")
    yield server
    server.get("/v2/repository/models/totals/unload", {})  # or the daemon would wait for the sequences that are left


def step(server, model, id, x, door="http-json", **parameters):
    """Returns y and the pid."""
    reply = server.call(door, model, np.int64([[x]]), sequence_id=id, **parameters)
    return reply["y"].item(), reply["pid"].item()


def test_tritonclient_drives_a_sequence_through_any_door(server, connect):
    clients = [connect(flavour, server) for flavour in ("http", "grpc", "http.aio", "grpc.aio")]
    for id in (5, "5"):
        got = []
        for i, client in enumerate(clients):
            flags = {"sequence_id": id, "sequence_start": i == 0, "sequence_end": i == 3}
            got.append(client.infer("totals", [client.input("x", np.int64([[1]]))], **flags).as_numpy("y").item())
        assert got == [1, 4, 13, 40]


@pytest.mark.parametrize("model", ["totals", "chain"])
def test_a_stream_of_many_sequences_gives_the_answers_of_one_process(server, model):
    ids, length = range(1, 16), 12
    values = np.random.default_rng(1).integers(0, 100, (len(ids), length))
    requests = [
        grpc_request(
            model,
            [tensor("x", values[i, n].reshape(1, 1))],
            [{"name": "y"}],
            {"sequence_id": id, "sequence_start": n == 0, "sequence_end": n == length - 1},
        )
        for n in range(length)
        for i, id in enumerate(ids)
    ]
    replies = list(server.rpc.ModelStreamInfer(iter(requests)))
    assert {reply.error_message for reply in replies} == {""}
    got = np.frombuffer(b"".join(reply.infer_response.raw_output_contents[0] for reply in replies), np.int64)
    want = np.zeros(len(ids), np.int64)
    for n, row in enumerate(got.reshape(length, -1)):
        want = 3 * want + values[:, n]
        assert row.tolist() == want.tolist()


def test_calls_behind_one_that_failed_in_an_earlier_step_do_not_run_on_the_gap(server, gate):
    def request(x, **parameters):
        return grpc_request("chain", [tensor("x", np.int64([[x]]))], [{"name": "y"}], {"sequence_id": 50, **parameters})

    def passed():
        return server.metric("nv_inference_request_success", model="shuffles")[0]

    before = passed()
    whole = {"sequence_start": True, "sequence_end": True}
    requests = [request(1, sequence_start=True), request(2, gate=str(gate)), request(3), request(4, **whole)]
    replies = server.rpc.ModelStreamInfer(iter(requests))
    eventually(lambda: passed() == before + 3)
    gate.open()
    first, failed, behind, fresh = replies
    assert "failed as asked" in failed.error_message and "an earlier request of sequence 50" in behind.error_message
    assert [reply.infer_response.raw_output_contents[0][0] for reply in (first, fresh)] == [1, 4]


def test_a_reload_moves_a_sequence_that_waits_for_a_seat(server, pool):
    server.add("crowded", STATEFUL.replace("count: 2", "count: 1").replace("sequences: 3", "sequences: 1"), TOTALS)
    load(server, "crowded")
    _, old = step(server, "crowded", 1, 1, sequence_start=True)
    waiting = pool.submit(step, server, "crowded", 2, 2, sequence_start=True, sequence_end=True)
    eventually(lambda: server.metric("nv_inference_pending_request_count", model="crowded") == [1])
    load(server, "crowded")
    assert waiting.result(30)[1] != old
    assert step(server, "crowded", 1, 1, sequence_end=True) == (4, old)


def test_a_step_may_rename_the_sequence_for_later_steps(server):
    assert step(server, "chain", 76, 1, sequence_start=True, rename=True)[0] == 1
    assert step(server, "totals", 77, 1, sequence_end=True)[0] == 4


@pytest.mark.parametrize("model", ["totals", "chain"])
def test_a_reload_lets_live_sequences_end_on_the_old_processes(server, model):
    _, old = step(server, model, 1, 1, sequence_start=True)
    load(server, "totals")
    y, new = step(server, model, 2, 2, sequence_start=True, sequence_end=True)
    assert y == 2 and new != old
    assert step(server, model, 1, 1, "grpc-raw") == (4, old)
    assert step(server, model, 1, 1, sequence_end=True) == (13, old)
    eventually(lambda: not os.path.exists(f"/proc/{old}"))


@pytest.mark.parametrize("model", ["totals", "chain"])
def test_a_sequence_whose_instance_died_fails_by_name(server, model):
    _, pid = step(server, model, "doomed", 1, sequence_start=True)
    os.kill(pid, signal.SIGKILL)
    with refused("FAILED_PRECONDITION", 'sequence "doomed" was lost', "SIGKILL"):
        step(server, model, "doomed", 1, "grpc-raw")
    assert step(server, model, "doomed", 2, sequence_start=True, sequence_end=True)[0] == 2


def test_an_unload_does_not_wait_for_sequences_that_nobody_can_reach(server):
    server.add("brief", STATEFUL, TOTALS)
    load(server, "brief")
    _, pid = step(server, "brief", 1, 1, sequence_start=True)
    server.get("/v2/repository/models/brief/unload", {})
    eventually(lambda: not os.path.exists(f"/proc/{pid}"))


def test_a_stopping_daemon_lets_live_sequences_end(serve):
    server = serve(["vector"], "--model-control-mode=explicit", "--load-model=*", "--exit-timeout-secs=600")
    server.add("totals", STATEFUL, TOTALS)
    add_chain(server, "chain", "totals")
    requests = queue.Queue()
    replies = server.rpc.ModelStreamInfer(iter(requests.get, None))

    def stream(id, **flags):
        inputs = [tensor("x", np.int64([[1]]))]
        requests.put(grpc_request("totals", inputs, [{"name": "y"}], {"sequence_id": id, **flags}))
        reply = next(replies)
        return reply.error_message or reply.infer_response.raw_output_contents[0][0]

    assert stream(1, sequence_start=True) == step(server, "chain", 2, 1, sequence_start=True)[0] == 1
    server.drain("totals")
    assert stream(3, sequence_start=True) == "the daemon is stopping"
    with refused("UNAVAILABLE", "stopping"):
        server.call("http-json", "vector", np.uint8([1]))
    assert [stream(1), stream(1, sequence_end=True)] == [4, 13]
    assert step(server, "chain", 2, 1, "grpc-raw")[0] == 4
    assert step(server, "chain", 2, 1, sequence_end=True)[0] == 13
    assert server.daemon.wait(60) == 0
    requests.put(None)


def test_the_statistics_of_an_ensembles_step_are_true(server, pool):
    def call(_):
        return server.call("http-json", "to_eights", np.int64([[0], [0]]))

    def counts(model):
        (figures,) = server.get(f"/v2/models/{model}/stats")["model_stats"]
        batches = {batch["batch_size"]: batch["compute_infer"]["count"] for batch in figures["batch_stats"]}
        return figures["inference_stats"]["success"]["count"], figures["inference_count"], batches

    for _ in range(39):
        list(pool.map(call, range(4)))
    waiting = pool.map(call, range(3))
    eventually(lambda: server.metric("nv_inference_pending_request_count", model="eights") == [3])
    call(0)
    list(waiting)
    assert counts("eights") == (160, 320, {8: 40})
    assert counts("to_eights") == (160, 320, {2: 160})
    eventually(lambda: server.metric("nv_inference_queue_duration_us", model="eights")[0] > 0)
