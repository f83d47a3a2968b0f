"""Sequences, for function models and for Triton's."""

import json
import random
import time

import numpy as np
import pytest
import tensorduct
from conftest import eventually, fails
from repositories import DECOUPLED, VECTORS

TWO = "instance_group { count: 2 kind: KIND_CPU }\n"


def mark(ident, start=False, end=False, **params):
    return {"sequence_id": ident, "sequence_start": start, "sequence_end": end, **params}


def await_links(world, count):
    eventually(lambda: count in [len(backend["links"]) for backend in world.status()["backends"]])


def interleave(model, output, ids, shape=(1,)):
    """Sends five calls for each id, in a random order and without waiting. Yields each id's values and responses."""
    rng, calls = random.Random(1), {ident: [] for ident in ids}
    for ident in rng.sample([*ids] * 5, 5 * len(ids)):
        value, sent = rng.randrange(50), len(calls[ident])
        inputs = {"x": np.full(shape, value, np.uint8)}
        calls[ident].append((value, model.stream(inputs, [output], params=mark(ident, sent == 0, sent == 4))))
    for ident, made in calls.items():
        yield ident, [value for value, _ in made], [next(stream) for _, stream in made]


def test_a_function_model_keeps_each_sequence_in_one_instance(world):
    pids = {world.python("history").pid for _ in range(2)}
    model, used = world.connect("history"), set()
    await_links(world, 2)
    for ident, values, responses in interleave(model, "seen", [*range(1, 8), "1", "é", 2**64 - 1]):
        assert [response["seen"].tolist() for response in responses] == [values[: n + 1] for n in range(5)]
        seen = [(response.params["id"], response.params["start"], response.params["end"]) for response in responses]
        assert seen == [(ident, n == 0, n == 4) for n in range(5)]
        (pid,) = {response.params["pid"] for response in responses}
        used.add(pid)
    assert used == pids


def test_a_sequence_never_goes_on_with_a_fresh_state(world):
    stub, model = world.python("history"), world.connect("history")

    def send(value, params, handle=model):
        return handle.call({"x": [value]}, params=params)["seen"].tolist()

    with fails("INVALID_ARGUMENT", "correlation ID"):
        send(1, None)
    with fails("INVALID_ARGUMENT", "START"):
        send(1, mark(7))
    assert [send(1, mark(7, start=True)), send(2, mark(7), world.connect("history"))] == [[1], [1, 2]]
    assert [send(3, mark(7, start=True)), send(4, mark(7, end=True))] == [[3], [3, 4]]
    with fails("INVALID_ARGUMENT", "START"):
        send(5, mark(7))
    send(6, mark("lost", start=True))
    stub.kill()
    eventually(lambda: not world.instances() and not any(peer["links"] for peer in world.status()["backends"]))
    world.python("history")
    with fails("FAILED_PRECONDITION", "lost"):
        send(7, mark("lost"))


def test_a_generators_sequence_runs_in_order_and_expires(world):
    model = world.serve("numbering")
    streams = [model.stream({"x": [0] * 40}, params=mark(1, start=n == 0)) for n in range(3)]
    assert [int(response["n"]) for stream in streams for response in stream] == list(range(1, 121))

    def has_expired():
        time.sleep(0.3)
        try:
            list(model.stream({"x": [0]}, params=mark(1)))
        except tensorduct.Error as error:
            return "START" in error.message

    eventually(has_expired)
    assert [response["n"] for response in model.stream({"x": [0]}, params=mark(2, start=True))] == [1]


@pytest.mark.parametrize("options", [{"max_sequences": -1}, {"max_sequences": "many"}, {"max_idle": 0}])
def test_a_wrong_declaration_of_sequences(options):
    with fails("INVALID_ARGUMENT", *options):
        tensorduct.model(inputs={}, outputs={}, **options)


def controls(id_type="UINT64"):
    return f"""control_input [
        {{ name: "START" control {{ kind: CONTROL_SEQUENCE_START int32_false_true: [-1, 1] }} }},
        {{ name: "END" control {{ kind: CONTROL_SEQUENCE_END fp32_false_true: [0, 0.5] }} }},
        {{ name: "READY" control {{ kind: CONTROL_SEQUENCE_READY bool_false_true: [false, true] }} }},
        {{ name: "ID" control {{ kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_{id_type} }} }}
    ]"""


def sequences(block, idle_seconds=100):
    return f"sequence_batching {{ max_sequence_idle_microseconds: {idle_seconds * 1_000_000} {block} }}\n"


# Each response describes its whole batch.
DESCRIBING = """
def execute(self, requests):
    batch = [
        {tensor.name(): repr(tensor.as_numpy().tolist()) for tensor in request.inputs()}
        | {"id": request.correlation_id(), "flags": request.flags(), "wanted": sorted(request.requested_output_names())}
        for request in requests
    ]
    return [reply({"batch": json.dumps(batch), "at": at}, y=x_of(request)) for at, request in enumerate(requests)]
"""


def test_direct_gives_each_sequence_its_position_with_null_requests_before_it(repository):
    repository.add("m", DESCRIBING, VECTORS + "max_batch_size: 3 " + sequences("direct {} " + controls("INT32")))
    model = repository.serve("m")

    def send(params):
        response = model.call({"x": [[5, 6]]}, params=params)
        return response.params["at"], json.loads(response.params["batch"])

    null = {"x": "[[0, 0]]", "START": "[[-1]]", "END": "[[0.0]]", "READY": "[[False]]", "ID": "[[0]]"}
    null |= {"id": 0, "flags": 0, "wanted": []}
    real = null | {"x": "[[5, 6]]", "READY": "[[True]]", "wanted": ["y"]}
    assert send(mark(7, start=True)) == (0, [real | {"START": "[[1]]", "ID": "[[7]]", "id": 7, "flags": 1}])
    assert [send(mark(ident, start=True))[0] for ident in (8, 2**32 + 9)] == [1, 2]
    assert send(mark(2**32 + 9)) == (2, [null, null, real | {"ID": "[[9]]", "id": 2**32 + 9}])
    waiting = model.stream({"x": [[1]]}, params=mark(10, start=True, end=True))
    assert send(mark(8, end=True)) == (1, [null, real | {"END": "[[0.5]]", "ID": "[[8]]", "id": 8, "flags": 2}])
    assert next(waiting).params["at"] == 1, "it has taken the seat that came free"
    with fails("INVALID_ARGUMENT", "sequence batching control", "'ID'"):
        send(mark("text", start=True, end=True))
    with fails("INVALID_ARGUMENT", "batch-size 1"):
        model.call({"x": [[1], [2]]}, params=mark(7))


def test_batches_wait_as_each_strategy_says(repository):
    minute = "max_queue_delay_microseconds: 60000000"
    for name, strategy in [
        ("direct", f"direct {{ {minute} minimum_slot_utilization: 0.75 }}"),
        ("oldest", f"oldest {{ {minute} max_candidate_sequences: 8 preferred_batch_size: 3 }}"),
    ]:
        repository.add(name, DESCRIBING, VECTORS + "max_batch_size: 4 " + sequences(strategy + controls("STRING")))
    for model in repository.serve("direct"), repository.world.connect("oldest", wait=100):
        for start in True, False:
            streams = [model.stream({"x": [[1]]}, params=mark(ident, start)) for ident in "abc"]
            for stream in streams:
                batch = json.loads(next(stream).params["batch"])
                assert [(request["id"], request["ID"]) for request in batch] == [(i, f"[[b'{i}']]") for i in "abc"]


# Its states are a total, and a list that grows. It writes to its input.
STATEFUL = """
def answer(self, request):
    total, trail = (pb.get_input_tensor_by_name(request, name).as_numpy() for name in ("total", "trail"))
    total += x_of(request)[0, 0]
    if asked(request) == "fail":
        return pb.InferenceResponse(error=pb.TritonError("asked to"))
    trail = np.append(trail, x_of(request), axis=1)
    next_total = total.astype(np.int64) if asked(request) == "widen" else total
    return reply({"trail": json.dumps(trail.tolist()), "pid": os.getpid()}, a_total=next_total, z=trail)
"""
STATES = """
state { input_name: "total" output_name: "a_total" data_type: TYPE_INT32 dims: 2
    initial_state { name: "start" data_type: TYPE_INT32 dims: 2 data_file: "total" } }
state { input_name: "trail" output_name: "z" data_type: TYPE_UINT8 dims: -1
    initial_state { name: "none" data_type: TYPE_UINT8 dims: 3 zero_data: true } }
"""


def add_stateful(repository, strategy, initial=b"\x01\0\0\0\0\x01\0\0surplus"):
    config = VECTORS + 'output { name: "a_total" data_type: TYPE_INT32 dims: 2 } max_batch_size: 2 '
    directory = repository.add("m", STATEFUL, config + TWO + sequences(strategy + STATES)).parent / "initial_state"
    directory.mkdir()
    if initial is not None:
        (directory / "total").write_bytes(initial)


@pytest.mark.parametrize("strategy", ["direct {}", "oldest { max_candidate_sequences: 3 }"])
def test_implicit_state_is_stored_for_each_sequence(repository, strategy):
    add_stateful(repository, strategy)
    model, pids = repository.serve("m"), set()
    await_links(repository.world, 2)
    for _, values, responses in interleave(model, "a_total", range(1, 21), (1, 1)):
        for count, response in enumerate(responses, 1):
            assert response["a_total"].tolist() == [[1 + sum(values[:count]), 256 + sum(values[:count])]]
            assert json.loads(response.params["trail"]) == [[0, 0, 0, *values[:count]]]
            pids.add(response.params["pid"])
    assert len(pids) == 2

    assert model.call({"x": [[10]]}, ["y"], params=mark(1, start=True)) == {}, "a state is sent only on request"
    with fails("INTERNAL", "asked to"):
        model.call({"x": [[20]]}, params=mark(1, do="fail"))
    with fails("INTERNAL", "the state 'a_total'", "INT64"):
        model.call({"x": [[30]]}, params=mark(1, do="widen"))
    assert model.call({"x": [[5]]}, params=mark(1))["a_total"].tolist() == [[16, 271]]
    assert model.call({"x": [[5]]}, params=mark(1, start=True))["a_total"].tolist() == [[6, 261]]


@pytest.mark.parametrize("initial, why", [(None, "No such file"), (b"short", "5 bytes, fewer than 8")])
def test_a_bad_initial_state_fails_the_load(repository, initial, why):
    add_stateful(repository, "", initial)
    repository.start()
    assert repository.daemon.wait() != 0
    assert "the initial_state of 'total'" in repository.log() and why in repository.log()


# It answers from another thread, after `execute` has returned.
LATE = """
def execute(self, requests):
    def answer(request, sender):
        time.sleep(0.01)
        words = pb.get_input_tensor_by_name(request, "words").as_numpy() + b"a"
        sender.send(reply({"words": words[0].decode()}, more=words), pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)

    threading.Thread(target=answer, args=[requests[0], requests[0].get_response_sender()]).start()
"""


def test_the_next_request_waits_for_a_state_that_comes_late(repository):
    state = 'state { input_name: "words" output_name: "more" data_type: TYPE_STRING dims: -1 }'
    repository.add("m", LATE, DECOUPLED + sequences(state))
    for _, _, responses in interleave(repository.serve("m"), "y", [1, 2]):
        assert [response.params["words"] for response in responses] == ["a", "aa", "aaa", "aaaa", "aaaaa"]


# It makes one response in each pass, if it is decoupled.
COUNTING_DOWN = """
left = {}

def execute(self, requests):
    for request in requests:
        ident, sender = request.correlation_id(), request.get_response_sender()
        if request.flags() & pb.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START or not ident:
            self.left[ident] = int(x_of(request)[0, 0]) or float("inf")
        seen = {"batch": len(requests), "x": int(x_of(request)[0, 0])}
        x_of(request)[:] = 99
        self.left[ident] -= 1
        if asked(request) == "raise" and not request.flags():
            raise ValueError("second pass")
        if not self.left[ident]:
            sender.send(reply(seen, y=np.uint8([[0]])), pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
            continue
        if self.decoupled:
            sender.send(reply(seen, y=np.uint8([[min(self.left[ident], 255)]])))
        request.set_release_flags(pb.TRITONSERVER_REQUEST_RELEASE_RESCHEDULE)

def initialize(self, args):
    self.decoupled = pb.using_decoupled_model_transaction_policy(json.loads(args["model_config"]))
"""


@pytest.mark.parametrize("prefix", ["", "async "])
def test_an_iterative_sequence_runs_again_with_newcomers(repository, prefix):
    config = "max_batch_size: 2 " + sequences("iterative_sequence: true oldest { max_candidate_sequences: 2 }")
    config += 'model_warmup { name: "w" batch_size: 1 inputs { key: "x" value { data_type: TYPE_UINT8 dims: 1 zero_data: true } } }'  # noqa: E501
    methods = COUNTING_DOWN.replace("def execute", prefix + "def execute")
    repository.add("stream", methods, DECOUPLED + config)
    repository.add("single", methods, VECTORS + config)
    model, single = repository.serve("stream"), repository.world.connect("single", wait=100)

    assert single.call({"x": [[5]]}).params["x"] == 5, "each pass has the inputs as they were sent"
    endless = single.stream({"x": [[0]]})
    assert single.call({"x": [[5]]}).params["batch"] == 2
    endless.close()
    eventually(lambda: single.call({"x": [[5]]}).params["batch"] == 1)

    streams = {count: model.stream({"x": [[count]]}) for count in (30, 1, 7, 20, 2)}
    for count, stream in streams.items():
        assert [response["y"].item() for response in stream] == list(reversed(range(count)))
    with fails("INTERNAL", "second pass"):
        list(model.stream({"x": [[3]]}, params={"do": "raise"}))
    eventually(repository.world.settled)


FRONT = """
def answer(self, request):
    if asked(request) == "reschedule":
        request.set_release_flags(pb.TRITONSERVER_REQUEST_RELEASE_RESCHEDULE)

    async def all_at_once():
        flags = [pb.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START, 0, 0, pb.TRITONSERVER_REQUEST_FLAG_SEQUENCE_END]
        calls = [
            pb.InferenceRequest("", ident, [pb.Tensor("x", np.uint8([[value]]))], ["a_total"], "m", flags=flags[value])
            for value in range(4)
            for ident in (1, "1", 2)
        ]
        return await asyncio.gather(*(call.async_exec() for call in calls))

    return reply(y=np.uint8([response.output_tensors()[0].as_numpy()[0, 0] for response in asyncio.run(all_at_once())]))
"""


def test_bls_names_a_sequence(repository):
    add_stateful(repository, "")
    repository.add("front", FRONT)
    front = repository.serve("front")
    assert not repository.not_ready("--wait", "60s")
    assert front.call({"x": [0]})["y"].tolist() == [1, 1, 1, 2, 2, 2, 4, 4, 4, 7, 7, 7]
    with fails("INTERNAL", "iterative_sequence"):
        front.call({"x": [0]}, params={"do": "reschedule"})


WARMING = """
seen = []

def answer(self, request):
    self.seen.append({tensor.name(): tensor.as_numpy().item() for tensor in request.inputs()})
    return reply({"seen": json.dumps(self.seen)})
"""


def test_a_warm_up_sample_has_controls_and_state(repository):
    def zero(name, datatype):
        return f'inputs {{ key: "{name}" value {{ data_type: TYPE_{datatype} dims: 1 zero_data: true }} }}'

    state = 'state { input_name: "s" output_name: "t" data_type: TYPE_INT8 dims: 1 }'
    config = VECTORS + sequences(controls() + state)
    config += f'model_warmup {{ name: "plain" batch_size: 1 {zero("x", "UINT8")} }}'
    config += f'model_warmup {{ name: "given" batch_size: 1 {zero("x", "UINT8")} {zero("READY", "BOOL")} }}'
    repository.add("m", WARMING, config)
    seen = json.loads(repository.serve("m").call({"x": [3]}, params=mark(4, start=True)).params["seen"])
    plain = {"x": 0, "s": 0, "START": 1, "END": 0.5, "READY": True, "ID": 0}
    assert seen == [plain, plain | {"READY": False}, plain | {"x": 3, "END": 0, "ID": 4}]
