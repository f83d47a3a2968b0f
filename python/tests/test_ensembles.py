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


def add_ensemble(repository, name, *steps, outputs=("y",)):
    """A step is a model, its inputs x and z, and its output."""
    config = 'platform: "ensemble" input { name: "x" data_type: TYPE_UINT8 dims: -1 }'
    config += "".join(f'output {{ name: "{output}" data_type: TYPE_UINT8 dims: -1 }}' for output in outputs)
    config += "ensemble_scheduling {"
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
