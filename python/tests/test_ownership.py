"""Whoever writes to a tensor, and whenever, nobody else sees it change."""

import asyncio
import shutil
import sys

import numpy as np
import pytest
from conftest import LARGE, eventually
from repositories import DECOUPLED, VECTORS
from test_calls import filled

SIZES = [64, 8192, LARGE]  # inline; copied if shared; mapped privately if shared
PAIRS = VECTORS + "max_batch_size: 2 dynamic_batching { max_queue_delay_microseconds: 1000000000 }"
TOOLS = """
def request_to(self, model, tensor, **options):
    tensor = pb.Tensor("x", tensor) if isinstance(tensor, np.ndarray) else tensor
    return pb.InferenceRequest(model_name=model, inputs=[tensor], requested_output_names=["y"], **options)

def y_of(self, response):
    assert not response.has_error(), response.error().message()
    return response.output_tensors()[0].as_numpy()

gate = property(lambda self: pb.get_model_dir() + "/../../gate")
"""


@pytest.fixture(params=["", "off"], ids=["native", "pure"])
def either_stub(request, monkeypatch):
    monkeypatch.setenv("TENSORDUCT_NATIVE", request.param)


def make_input(model, shape, value, way):
    array = np.empty(shape, np.uint8) if way == "plain" else model.empty(shape, np.uint8)
    array[:] = value
    return array


ONE_FOR_ALL = """
def execute(self, requests):
    do = asked(requests[0])
    x = max(map(x_of, requests), key=lambda array: array[0, 0])
    if do == "result":
        x = self.y_of(self.request_to("plus", x[0] - 1).exec())[None]
    if do == "senders":
        for request in requests:
            request.get_response_sender().send(reply(y=x), pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
        x[:] = 0
        return None
    if do == "response":
        return [reply(y=x)] * 2
    return [reply(y=x[:, index * 8 :] if do == "slices" else x) for index in range(2)]
"""
DOUBLE = """
def answer(self, request):
    x = x_of(request)
    x *= 2
    return reply(y=x)
"""
THEN_DOUBLE = """
platform: "ensemble" max_batch_size: 2
ensemble_scheduling {
  step { model_name: "same" model_version: -1 input_map { key: "x" value: "x" } output_map { key: "y" value: "t" } }
  step { model_name: "double" model_version: -1 input_map { key: "x" value: "t" } output_map { key: "y" value: "y" } }
}
"""


def test_one_array_for_two_requests_of_a_batch(either_stub, repository):
    repository.add("same", TOOLS + ONE_FOR_ALL, PAIRS)
    repository.add("plus", "def answer(self, request): return reply(y=x_of(request) + 1)")
    repository.add("double", DOUBLE, VECTORS + "max_batch_size: 2")
    (repository.root / "chain").mkdir()
    (repository.root / "chain/config.pbtxt").write_text(VECTORS + THEN_DOUBLE)
    chain, world = repository.serve("chain"), repository.world
    same, same_again = world.connect("same"), world.connect("same")

    async def pair(models, size, way, do):
        async def one(model, value):
            x = make_input(model, (1, size), value, way)
            y = (await model.acall({"x": x}, params={"do": do}, donate=way == "donated"))["y"]
            if way == "retained":
                x[:] = 77
            return y

        return await asyncio.gather(*map(one, models, (3, 1)))

    for models, want in ((chain, chain), 6), ((same, same), 3), ((same, same_again), 3), ((same_again, same), 3):
        for size in SIZES:
            for way in "plain", "retained", "donated":
                for do in "input", "input", "slices", "result", "senders", "response":
                    first, second = asyncio.run(pair(models, size, way, do))
                    for mine, other in (first, second), (second, first):
                        assert (other == want).all(), (want, size, way, do)
                        if mine.flags.writeable:
                            mine[:] = 0
                            assert (other == want).all(), (want, size, way, do)
                            mine[:] = want
    del first, second, mine, other
    eventually(world.settled)


def test_a_reply_made_of_another_callers_input_survives_that_callers_rewrite(repository):
    repository.add(
        "m",
        """
        def execute(self, requests):
            first = x_of(requests[0])
            return [reply(y=first[:, :1]), reply(y=first)]
        """,
        PAIRS,
    )
    model, size = repository.serve("m"), 64 * LARGE  # the copy takes longer than the first caller does to wake
    x = model.empty((1, size), np.uint8)
    for _ in range(3):
        x[:] = 1
        first, second = model.stream({"x": x}), model.stream({"x": np.zeros_like(x)})
        list(first)
        x[0, :: size // 16] = 2
        assert filled(next(second)["y"][0], size, 1)


# It reads its input only once the gate is open. Asked to "recall", it answers with what it read.
LATE_READER = """
def answer(self, request):
    if asked(request) == "recall":
        return reply(y=self.seen)
    open(self.gate + " reached", "w").close()
    while not os.path.exists(self.gate):
        time.sleep(0.002)
    os.remove(self.gate)
    os.remove(self.gate + " reached")
    self.seen = x_of(request).copy()
    return reply(y=self.seen)
"""
# It starts a call on its input, writes to that, and answers. The call is still running then.
HASTY = """
def answer(self, request):
    how, form = asked(request).split()
    tensor = request.inputs()[0]
    if form == "result":
        tensor = pb.Tensor("x", self.y_of(self.request_to("fresh", tensor).exec()))
    early = tensor.as_numpy() if form != "unopened" else None
    if how == "decoupled":
        self.running = self.request_to("late", tensor).exec(decoupled=True)
    elif how == "async":
        self.running = self.request_to("late", tensor).async_exec()
    elif how == "timeout":
        microseconds = 50_000
        while not os.path.exists(self.gate + " reached"):
            assert self.request_to("late", tensor, timeout=microseconds).exec().has_error()
            microseconds *= 2
    else:
        threading.Thread(target=self.request_to("late", tensor).exec).start()
    while not os.path.exists(self.gate + " reached"):
        time.sleep(0.002)
    if how != "thread":
        (tensor.as_numpy() if early is None else early)[:] = 50
    if how == "async":
        self.running.close()
    return reply()
"""


def test_a_write_after_starting_a_call_does_not_reach_the_callee(repository):
    repository.add("late", TOOLS + LATE_READER)
    repository.add("fresh", "def answer(self, request): return reply(y=x_of(request).copy())")
    repository.add("hasty", TOOLS + HASTY)
    model, late = repository.serve("hasty"), repository.world.connect("late")
    assert not repository.not_ready("--wait", "60s")
    cases = [
        (size, way, f"{how} {form}")
        for size in SIZES[1:]
        for way in ("plain", "retained")
        for how in ("decoupled", "async", "thread")
        for form in ("opened", "unopened", "result")
    ]
    cases += [(LARGE, "plain", "timeout opened"), (LARGE, "retained", "timeout unopened")]
    for size, way, do in cases:
        x = make_input(model, size, 1, way)
        model.call({"x": x}, params={"do": do})
        x[:] = 9
        (repository.root / "gate").touch()
        assert filled(late.call({"x": [0]}, params={"do": "recall"})["y"], size, 1), (size, way, do)


KEEPER = """
def answer(self, request):
    answer, self.kept = getattr(self, "kept", x_of(request)), x_of(request)
    return reply(y=answer)
"""
# Each callee answers with its previous input, or at first with the input itself.
REWRITER = """
def answer(self, request):
    callee, form = asked(request).split()
    tensor = request.inputs()[0]
    early = tensor.as_numpy() if form == "opened" else None
    y = self.y_of(self.request_to(callee, tensor).exec())
    (tensor.as_numpy() if early is None else early)[:] = 50
    return reply(y=y)
"""


def test_a_callee_may_keep_or_pass_through_the_input_of_exec(repository, build):
    repository.add("python", KEEPER)
    repository.add("rewriter", TOOLS + REWRITER)
    (repository.root / "keeper/1").mkdir(parents=True)
    shutil.copy(*build("python/tests/testdata/keeper"), repository.root / "keeper/1/model")
    model = repository.serve("rewriter")
    assert not repository.not_ready("--wait", "60s")
    for callee in "python", "keeper":
        cases = [
            (size, way, form) for size in SIZES[::-1] for way in ("plain", "retained") for form in ("opened", "not")
        ]
        want = LARGE, 0
        for value, (size, way, form) in enumerate(cases):
            x = make_input(model, size, value, way)
            y = model.call({"x": x}, params={"do": f"{callee} {form}"})["y"]
            x[:] = 99
            assert filled(y, *want), (callee, size, way, form)
            want = size, value


FORWARDER = """
def answer(self, request):
    tensor = request.inputs()[0]
    if asked(request) == "exec":
        response = self.request_to("last", tensor.as_numpy()[8:]).exec()
    elif asked(request) == "decoupled":
        (response,) = self.request_to("last", tensor).exec(decoupled=True)
    else:
        response = asyncio.run(self.request_to("last", tensor).async_exec())
    return pb.InferenceResponse(response.output_tensors())
"""


def test_a_call_that_is_safe_by_reference_copies_nothing(repository):
    repository.add("last", "def answer(self, request): return reply(y=x_of(request)[-1:])")
    repository.add("forwarder", TOOLS + FORWARDER)
    model = repository.serve("forwarder")
    assert not repository.not_ready("--wait", "60s")
    for do, way in ("async", "donated"), ("decoupled", "donated"), ("exec", "donated"), ("exec", "retained"):
        response = model.call({"x": make_input(model, LARGE, 4, way)}, params={"do": do}, donate=way == "donated")
        assert response["y"].tolist() == [4]
        assert repository.world.copied() == (0, 0), (do, way)


def test_a_write_after_send_does_not_reach_responses_that_wait_for_their_reader(either_stub, repository):
    repository.add(
        "m",
        """
        def execute(self, requests):
            sender, x = requests[0].get_response_sender(), x_of(requests[0])
            for _ in range(24):
                sender.send(reply(y=x))
                x += 1
            sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
            open(pb.get_model_dir() + "/sent", "w").close()
        """,
        DECOUPLED,
    )
    model, sent = repository.serve("m"), repository.root / "m/1/sent"
    for size in SIZES:
        for way in "plain", "retained":
            stream = model.stream({"x": make_input(model, size, 0, way)})
            eventually(sent.exists)
            sent.unlink()
            assert [filled(response["y"], size, value) for value, response in enumerate(stream)] == [True] * 24


def test_a_response_that_was_sent_back_and_kept_is_not_given_away(world):
    world.start(*world.build("python/tests/testdata/keeper"))
    lab, keeper, other = world.serve("lab"), world.connect("keeper"), world.connect("keeper")
    keeper.call({"x": [0]})
    for _ in range(3):
        other.call({"x": np.full(LARGE, 7, np.uint8)})
        y = keeper.call({"x": [0]})["y"]
        keeper.call({"x": y})
        lab.call({"x": y}, ["pid"], params={"do": "write"}, donate=True)
        assert filled(keeper.call({"x": [0]})["y"], LARGE, 7)


RELAY = """
import numpy as np, tensorduct as td

lab, kept = td.connect("lab"), [np.zeros(1, np.uint8)]

@td.model(inputs={"x": "UINT8"}, outputs={"y": "UINT8"})
def relay(x):
    kept.append(lab.call({"x": x}, ["same"])["same"])
    return kept.pop(0)

relay.serve()
"""


def test_a_model_may_keep_its_callers_input_that_a_callee_has_passed_back(either_stub, world):
    world.go("lab-stub")
    world.start(sys.executable, "-c", RELAY)
    model = world.connect("relay")
    x = model.empty(LARGE, np.uint8)
    answers = []
    for value in range(1, 6):
        x[:] = value
        answers.append(np.unique(model.call({"x": x})["y"]).tolist())
    assert answers == [[0], [1], [2], [3], [4]]
