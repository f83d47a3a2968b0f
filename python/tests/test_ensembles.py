from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import LARGE, eventually, fails
from repositories import DECOUPLED, VECTORS

TWO = VECTORS + 'input { name: "z" data_type: TYPE_UINT8 dims: -1 }'
ADD_ONE = """
def answer(self, request):
    x, name = x_of(request), pb.get_model_dir().split("/")[-2]
    if asked(request) == "fail " + name:
        return pb.InferenceResponse(error=pb.TritonError("no good", pb.TritonError.NOT_FOUND))
    if asked(request) == "omit " + name:
        return reply()
    while asked(request) == "block" and not request.is_cancelled():
        time.sleep(0.01)
    x += 1
    return reply(y=x)
"""
SUM = 'def answer(self, request): return reply(y=x_of(request) + pb.get_input_tensor_by_name(request, "z").as_numpy())'
COUNT = """
def execute(self, requests):
    for request in requests:
        for i in range(40):
            request.get_response_sender().send(reply(y=np.full_like(x_of(request), i)))
        request.get_response_sender().send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""


def add_ensemble(repository, name, *steps, outputs=("y",), tensors="", scheduling=""):
    """A step is a model, its inputs x and z, and its output. `tensors` replaces the input x and the outputs."""
    vectors = 'input { name: "x" data_type: TYPE_UINT8 dims: -1 }'
    vectors += "".join(f'output {{ name: "{output}" data_type: TYPE_UINT8 dims: -1 }}' for output in outputs)
    config = f'platform: "ensemble" {tensors or vectors} '
    config += f"ensemble_scheduling {{ {scheduling} "
    for model, *inputs, output in map(str.split, steps):
        config += f'step {{ model_name: "{model}" model_version: -1 output_map {{ key: "y" value: "{output}" }}'
        config += "".join(f'input_map {{ key: "{k}" value: "{v}" }}' for k, v in zip("xz", inputs, strict=False)) + "}"
    (repository.root / name).mkdir(parents=True)
    (repository.root / name / "config.pbtxt").write_text(config + "}")


def figures(repository, key):
    return {model["name"]: model["instances"][0][key] for model in repository.world.status()["models"]}


def test_an_ensemble(repository):
    for name in "ab":
        repository.add(name, ADD_ONE)
    repository.add("sum", SUM, TWO)
    repository.add("count", COUNT, DECOUPLED)
    add_ensemble(repository, "chain", "a q y", "a x p", "b p q")
    add_ensemble(repository, "fan", "a x p", "b x q", "sum p q y", outputs="yp")
    add_ensemble(repository, "nested", "count x i", "chain i p", "b x q", "sum p q y")
    world = repository.world
    chain, fan = repository.serve("chain"), world.connect("fan")

    for _ in range(10):
        x = chain.empty(LARGE, np.uint8)
        x[:] = 1
        assert (chain.call({"x": x}, donate=True)["y"] == 4).all()
    assert world.copied() == (0, 0)

    x = fan.empty(LARGE, np.uint8)
    x[:] = 5
    response = fan.call({"x": x})
    assert (response["y"] == 12).all() and (response["p"] == 6).all() and (x == 5).all()
    before = figures(repository, "calls")
    assert list(fan.call({"x": x}, ["p"])) == ["p"]
    eventually(lambda: figures(repository, "calls") == {**before, "a": before["a"] + 1, "fan": 2})

    nested = world.connect("nested")
    assert nested.decoupled
    assert [set(r["y"]) for r in nested.stream({"x": x[:2000]})] == [{i + 3 + 6} for i in range(40)]

    with fails("NOT_FOUND", 'in ensemble "chain", step 3 (model "b"): no good'):
        chain.call({"x": x}, params={"do": "fail b"})
    with fails("NOT_FOUND", 'in ensemble "nested", step 2 (model "chain"): in ensemble "chain", step 2'):
        list(nested.stream({"x": x}, params={"do": "fail a"}))
    with fails("INTERNAL", 'step 3 (model "b") left out its output "y"'):
        chain.call({"x": x}, params={"do": "omit b"})

    stream = fan.stream({"x": x}, params={"do": "block"}, timeout=1)
    with fails("DEADLINE_EXCEEDED"):
        next(stream)
    del response, stream
    eventually(world.settled)
    assert repository.stop() == 0


def declare(side, name, dims=-1, more=""):
    return f'{side} {{ name: "{name}" data_type: TYPE_UINT8 dims: {dims} {more} }}'


def test_inputs_and_outputs_may_be_left_out(repository):
    for name in "ab":
        repository.add(name, ADD_ONE)
    repository.add("count", COUNT, DECOUPLED)
    spare = declare("input", "z", more="optional: true")
    add_ensemble(repository, "e", "a x y", "b z w", tensors=VECTORS + spare + declare("output", "w"))
    add_ensemble(repository, "streamed", "count z y", tensors=VECTORS + spare)
    model, x = repository.serve("e"), np.uint8([1])

    def values(response):
        return {name: array.tolist() for name, array in response.items()}

    assert values(model.call({"x": x, "z": x + 5})) == {"y": [2], "w": [7]}
    assert values(model.call({"x": x}, ["y"])) == {"y": [2]}
    assert values(model.call({"x": x, "z": x}, params={"do": "omit a"})) == {"w": [2]}
    with fails("INVALID_ARGUMENT", 'step 2 (model "b")', 'optional input "z", which was not given'):
        model.call({"x": x})
    streamed = repository.world.connect("streamed")
    assert len(list(streamed.stream({"x": x, "z": x}))) == 40
    with fails("INVALID_ARGUMENT", 'optional input "z", which was not given'):
        list(streamed.stream({"x": x}))


def test_a_steps_output_may_depart_from_the_config(repository):
    repository.add("m", "def answer(self, request): return reply(y=x_of(request)[None] / 2)")
    add_ensemble(repository, "e", "m x y")
    assert repository.serve("e").call({"x": [1]})["y"].tolist() == [[0.5]]


def test_an_ensemble_reshapes_its_tensors_with_no_copy(repository):
    rows = declare("input", "x", [-1, 4]) + declare("output", "y", [-1, 4]) + "max_batch_size: 2"
    repository.add("columns", "def answer(self, r): x_of(r)[..., 3] += 1; return reply(y=x_of(r))", rows)
    repository.add("a", ADD_ONE)
    tiles = declare("input", "x", [-1, 2, 2], "reshape { shape: [-1, 4] }")
    tiles += declare("output", "y", [-1, 4, 1], "reshape { shape: [-1, 4] }")
    add_ensemble(repository, "tiles", "columns x y", tensors=tiles + "max_batch_size: 2")
    add_ensemble(repository, "unbatched", "columns x y", tensors=tiles)
    scalars = declare("input", "x", 1, "reshape {}") + declare("output", "y", 1, "reshape {}")
    add_ensemble(repository, "scalars", "a x y", tensors=scalars + "max_batch_size: 3")
    model, world = repository.serve("tiles"), repository.world

    x = model.empty((2, LARGE // 8, 2, 2), np.uint8)
    x[:] = [[1, 2], [3, 4]]
    y = model.call({"x": x}, donate=True)["y"]
    assert y.shape == (2, LARGE // 8, 4, 1) and (y == [[1], [2], [3], [5]]).all()
    assert world.copied() == (0, 0)
    assert world.connect("unbatched").call({"x": np.uint8([[[1, 2], [3, 4]]])})["y"].tolist() == [[[1], [2], [3], [5]]]
    assert world.connect("scalars").call({"x": np.uint8([[1], [2], [3]])})["y"].tolist() == [[2], [3], [4]]


def test_one_tensor_may_feed_two_inputs_and_be_an_output(repository):
    write = (
        "def answer(self, r): x_of(r)[:] += 1; return reply(y=x_of(r) + pb.get_input_tensor_by_name(r, 'z').as_numpy())"
    )
    repository.add("write", write, TWO)
    add_ensemble(repository, "e", "write x x y", outputs="xy")
    model = repository.serve("e")
    for outputs, want in ((["y"], {"y": {11}}), (["x", "y"], {"x": {5}, "y": {11}})):
        x = model.empty(LARGE, np.uint8)
        x[:] = 5
        response = model.call({"x": x}, outputs, donate=True)
        assert {name: set(np.unique(array)) for name, array in response.items()} == want


GATHER = """
waiting, most = [], 0

def execute(self, requests):
    self.waiting += [(request.get_response_sender(), x_of(request)) for request in requests]
    self.most = max(self.most, len(self.waiting))
    if len(self.waiting) == 2:
        threading.Timer(0.1, self.answer_all).start()  # time for a third to arrive, if it can

def answer_all(self):
    answered, self.waiting = self.waiting, []
    for sender, x in answered:
        sender.send(reply(y=np.uint8([x[0], self.most])), pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""


def test_max_inflight_requests_limits_each_step(repository):
    repository.add("gather", GATHER)
    repository.add("a", ADD_ONE)
    add_ensemble(repository, "e", "a x p", "gather p y", scheduling="max_inflight_requests: 2")
    model = repository.serve("e")
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda i: model.call({"x": np.uint8([i])}, timeout=60)["y"].tolist(), range(8))
        assert list(answers) == [[i + 1, 2] for i in range(8)]
    assert "max_inflight_requests" not in repository.log()


def test_a_step_may_be_version_zero(repository):
    repository.add("m", ADD_ONE, VECTORS + "version_policy { all {} }", version=0)
    repository.add("m", config=None)
    add_ensemble(repository, "e", "m x y")
    config = repository.root / "e/config.pbtxt"
    config.write_text(config.read_text().replace("model_version: -1", "model_version: 0"))
    assert repository.serve("e").call({"x": [1]})["y"].tolist() == [2]


def test_a_pipeline_drains_at_the_budget(repository):
    for name in "abc":
        repository.add(name, "def answer(self, request): return reply(y=x_of(request) + 1)")
    add_ensemble(repository, "e", "a x p", "b p q", "c q y")
    model = repository.serve("e", "--budget", "8MiB")
    with ThreadPoolExecutor(16) as pool:
        answers = pool.map(lambda i: set(model.call({"x": np.full(LARGE, i, np.uint8)}, timeout=25)["y"]), range(16))
        assert list(answers) == [{i + 3} for i in range(16)]


@pytest.mark.parametrize(
    ("steps", "why"),
    [(["m p y", "m y p"], "form a cycle"), (["outer x y"], "e -> outer -> e"), (["m typo y"], 'tensor \\"typo\\"')],
)
def test_a_bad_ensemble_fails_to_load(repository, steps, why):
    repository.add("m")
    add_ensemble(repository, "e", *steps)
    add_ensemble(repository, "outer", "e x y")
    repository.start("--model-control-mode=explicit", "--load-model=e")
    assert repository.daemon.wait() == 1 and why in repository.log(), repository.log()


def test_a_step_may_be_a_stub_that_the_daemon_did_not_start(repository):
    add_ensemble(repository, "e", "lab x y")
    config = repository.root / "e/config.pbtxt"
    config.write_text(config.read_text().replace('key: "y"', 'key: "next"'))
    repository.world.go("lab-stub")
    assert repository.serve("e").call({"x": [1, 2]})["y"].tolist() == [2, 3]
