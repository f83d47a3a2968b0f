"""Python models at a small budget: who waits, who goes on, and what is given back."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import LARGE, eventually, fails
from repositories import DECOUPLED, ONE, VECTORS

BUDGET = 8 * LARGE
AT_THE_BUDGET = ("--budget", str(BUDGET))
INFLATE = f"def answer(self, request): return reply(y=np.full({LARGE}, x_of(request)[0], np.uint8))"
KEEPS_AN_EXCEPTION = """
    def initialize(self, args):
        import gc
        gc.set_threshold(10**9)  # as if the model made too few objects to set the collector off

    def execute(self, requests):
        try:
            {}["missing"]
        except KeyError as error:
            problem = error
        return [reply(y=x_of(request)[:1].copy()) for request in requests]
"""


def memory(world):
    return sum(instance["memory_bytes"] for instance in world.instances())


def values(response):
    return np.unique(response["y"]).tolist()


def test_a_batch_whose_outputs_pass_the_budget_finishes(repository):
    config = VECTORS + "max_batch_size: 12 dynamic_batching { max_queue_delay_microseconds: 60000000 }"
    answer = f"def answer(self, request): return reply(y=np.full((1, {LARGE}), x_of(request)[0, 0], np.uint8))"
    repository.add("m", answer, config)
    model = repository.serve("m", *AT_THE_BUDGET)
    with ThreadPoolExecutor(12) as pool:
        answers = pool.map(lambda i: values(model.call({"x": np.uint8([[i]])})), range(48))
        assert list(answers) == [[i] for i in range(48)]


def test_a_call_past_the_overdraft_fails_alone(repository):
    outputs = " ".join(f'output {{ name: "{name}" data_type: TYPE_UINT8 dims: -1 }}' for name in "ab")
    answer = f"def answer(self, request): return reply(**{{name: np.ones({BUDGET}, np.uint8) for name in 'yab'}})"
    repository.add("m", answer, VECTORS + outputs)
    model = repository.serve("m", *AT_THE_BUDGET)
    with fails("RESOURCE_EXHAUSTED", "can never fit", "--budget"):
        model.call(ONE)
    assert values(model.call(ONE, ["y", "a"])) == [1]


def test_a_caller_that_does_not_read_is_held_back_alone(repository):
    repository.add("m", INFLATE)
    other = repository.serve("m", *AT_THE_BUDGET)
    hog = repository.world.connect("m")
    held = [hog.call({"x": np.uint8([i])}) for i in range(BUDGET // LARGE + 1)]
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(hog.call, ONE)
        with fails("DEADLINE_EXCEEDED"):
            hog.call(ONE, timeout=0.3)
        for i in range(20):
            assert values(other.call({"x": np.uint8([i])})) == [i]
        assert not waiting.done()
        assert [values(response) for response in held] == [[i] for i in range(len(held))]
        held.clear()
        assert values(waiting.result()) == [1]


def test_a_held_back_caller_does_not_ride_in_another_callers_batch(repository):
    config = VECTORS + "max_batch_size: 2 dynamic_batching { max_queue_delay_microseconds: 100000 }"
    width = BUDGET * 3 // 4
    answer = f"def answer(self, request): return reply(y=np.ones((1, {width} * int(x_of(request)[0, 0])), np.uint8))"
    repository.add("m", answer, config)
    other = repository.serve("m", *AT_THE_BUDGET)
    hog = repository.world.connect("m")
    large, empty = {"x": np.uint8([[1]])}, {"x": np.uint8([[0]])}
    other.call(empty)
    held = [hog.call(large) for _ in range(2)]
    first, second = other.stream(empty), hog.stream(empty, timeout=0.5)
    assert next(first)["y"].size == 0
    with fails("DEADLINE_EXCEEDED"):
        next(second)
    held.clear()
    assert values(hog.call(large)) == [1]


SENDS = f"""
    def send_all(self, sender):
        for i in range(40):
            sender.send(reply(y=np.full({2 * LARGE}, i, np.uint8)))
        sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)

    def execute(self, requests):
        sender = requests[0].get_response_sender()
        if asked(requests[0]) == "in a thread":
            threading.Thread(target=self.send_all, args=[sender]).start()
        else:
            self.send_all(sender)
"""
GENERATOR = f"""
import numpy as np, tensorduct as td

@td.model(inputs={{"x": "UINT8"}}, outputs={{"y": "UINT8"}})
def generator(x):
    for i in range(40):
        yield np.full({2 * LARGE}, i, np.uint8)

generator.serve(budget={BUDGET})
"""


@pytest.mark.parametrize("how", ["in execute", "in a thread", "a generator"])
def test_a_stream_waits_for_its_reader_within_the_overdraft(repository, how):
    repository.add("m", SENDS, DECOUPLED)
    model = repository.serve("m", *AT_THE_BUDGET)
    if how == "a generator":
        repository.world.start(sys.executable, "-c", GENERATOR)
        model = repository.world.connect("generator")
    stream = model.stream(ONE, params={"do": how})
    assert values(next(stream)) == [0]
    eventually(lambda: memory(repository.world) > BUDGET)
    with fails("DEADLINE_EXCEEDED"):
        next(model.stream(ONE, params={"do": how}, timeout=1.5))  # by when the first would have run out of overdraft
    assert memory(repository.world) <= BUDGET * 3 // 2
    assert [values(response) for response in stream] == [[i] for i in range(1, 40)]


def test_garbage_is_collected_for_a_caller_with_a_budget_of_its_own(repository):
    repository.add("m", KEEPS_AN_EXCEPTION)
    repository.serve("m")
    model = repository.world.connect("m", budget=4 * LARGE)
    for i in range(12):
        assert values(model.call({"x": np.full(LARGE, i, np.uint8)}, donate=True)) == [i]


def test_garbage_is_collected_when_other_models_need_the_memory(repository):
    repository.add("wasteful", KEEPS_AN_EXCEPTION)
    forwards = f"""
        def answer(self, request):
            x = pb.Tensor("x", np.full({LARGE}, x_of(request)[0], np.uint8))
            response = pb.InferenceRequest(model_name="wasteful", inputs=[x], requested_output_names=["y"]).exec()
            return pb.InferenceResponse(response.output_tensors(), response.error())
    """
    repository.add("m", forwards)
    model = repository.serve("m", *AT_THE_BUDGET)
    repository.world.connect("wasteful")  # once it has loaded
    for i in range(5 * BUDGET // LARGE):
        assert values(model.call({"x": np.uint8([i])})) == [i]


def add_chain(repository, name, models, settings):
    """Adds an ensemble that takes x through the models, one after another."""
    tensors = ["x", *(f"t{i}" for i in range(1, len(models))), "y"]
    steps = "".join(
        f'step {{ model_name: "{model}" input_map {{ key: "x" value: "{x}" }} output_map {{ key: "y" value: "{y}" }} }}'
        for model, x, y in zip(models, tensors, tensors[1:], strict=False)
    )
    (repository.root / name).mkdir()
    config = f'platform: "ensemble" {VECTORS} ensemble_scheduling {{ {settings} {steps} }}'
    (repository.root / name / "config.pbtxt").write_text(config)


@pytest.mark.parametrize("settings", ["", "max_inflight_requests: 2"])
def test_a_pipeline_that_inflates_and_returns_to_its_models_drains(repository, settings):
    for name in "ab":
        repository.add(name, INFLATE.replace("[0]", "[0] + 1"))
    add_chain(repository, "e", "abab", settings)
    model = repository.serve("e", *AT_THE_BUDGET)
    for _ in range(3):  # the order in which the calls reach their first step varies
        streams = [model.stream({"x": np.uint8([i])}) for i in range(50)]
        assert [values(next(streams.pop(0))) for _ in range(50)] == [[i + 4] for i in range(50)]


def test_a_model_that_holds_its_callees_replies_is_not_held_back(repository):
    repository.add("callee", INFLATE)
    gathers = f"""
        def answer(self, request):
            def call(i):
                x = pb.Tensor("x", np.uint8([i]))
                return pb.InferenceRequest(model_name="callee", inputs=[x], requested_output_names=["y"]).exec()

            responses = [call(i) for i in range({BUDGET * 3 // 2 // LARGE})]
            return reply(y=np.uint8([response.output_tensors()[0].as_numpy()[-1] for response in responses]))
    """
    repository.add("m", gathers)
    model = repository.serve("m", *AT_THE_BUDGET)
    repository.world.connect("callee")  # once it has loaded
    assert model.call(ONE, timeout=25)["y"].tolist() == list(range(BUDGET * 3 // 2 // LARGE))


def test_queued_bytes_inputs_stay_in_the_budget_until_their_turn(repository):
    config = VECTORS.replace("TYPE_UINT8", "TYPE_STRING", 1)
    gate = repository.root.parent / "open"
    waits = f"""
        def answer(self, request):
            while not os.path.exists({str(gate)!r}):
                request.is_cancelled()  # which takes in the calls that have arrived
                time.sleep(0.01)
            return reply(y=np.uint8([x_of(request)[0][-1]]))
    """
    repository.add("m", waits, config)
    model = repository.serve("m")
    streams = [model.stream({"x": [bytes([i]) * LARGE]}) for i in range(10)]
    eventually(lambda: repository.world.instances()[0]["in_flight"] == 10)
    assert repository.world.instances()[0]["links"][0]["borrowed_bytes"] == 9 * (4 + LARGE)
    gate.touch()
    assert [values(next(stream)) for stream in streams] == [[i] for i in range(10)]
