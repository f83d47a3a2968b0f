"""Outputs that NumPy makes in shared memory."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from conftest import eventually, fails
from repositories import VECTORS
from tensorduct._core import OFFER_BYTES as LARGE

LEARNING = 3  # calls whose outputs are copied
X = np.arange(LARGE).astype(np.uint8) % 100
SECRET = 0xA5
MODEL = f"""
def initialize(self, args):
    self.kept = []

def answer(self, request):
    x, do = x_of(request), asked(request)
    if do == "recall":
        return reply(y=self.kept[-1])
    if do == "forget":
        thread = threading.Thread(target=self.kept.clear)
        thread.start(), thread.join()
    if do == "zeros":
        return reply(y=np.zeros(x.shape, x.dtype))
    if do == "steps":
        steps = [x + n for n in range(4)]
    y = x + 1
    found = {{"shared": shared(y), "pid": os.getpid()}}
    if do == "keep":
        self.kept.append(y)
    if do in ("secret", "keep a secret", "raise"):
        y[:] = {SECRET}
        self.kept += [y] * (do == "keep a secret")
        y = x + 1 if do != "raise" else [y + 1, y.pop()]
    if do == "resize":
        y.resize(2 * y.size, refcheck=False)
    if do == "half":
        y[y.size // 2 :] = {SECRET}
        y = y[: y.size // 2]
    if do == "scribble":
        self.kept.append(y)
        self.thread = threading.Thread(target=lambda: [np.add(y, 1, out=y) for _ in range(150)])
        self.thread.start()
    if do == "join":
        self.thread.join()
    if do == "fork":
        read, write = os.pipe()
        if (child := os.fork()) == 0:
            os.read(read, 1)
            unchanged = (y == x + 1).all()
            y[:] = 0
            del y
            os._exit(0 if unchanged and (x + 2 > x).all() else 1)
        y += 1
        os.write(write, b".")
        assert os.waitpid(child, 0)[1] == 0
    return reply(found, y=y)

global shared
def shared(array):
    for line in open("/proc/self/maps"):
        start, end = (int(address, 16) for address in line.split()[0].split("-"))
        if start <= array.ctypes.data < end:
            return line.split()[1].endswith("s")
"""


@pytest.fixture
def serve(repository, monkeypatch):
    def serve(*flags, methods=MODEL, config=VECTORS, setting="all"):
        monkeypatch.setenv("TENSORDUCT_ALLOCATOR", setting)
        repository.add("m", methods, config)
        return repository.serve("m", *flags)

    return serve


def call(model, do=""):
    return model.call({"x": X}, params={"do": do})


def learn(model, do=""):
    for _ in range(100):
        response = call(model, do)
        assert (response["y"] == X + 1).all()
        if response.params["shared"]:
            return response
    raise AssertionError("no output was made in shared memory")


def segment_of(response):
    """Returns the start of the heap that an output lies in, all of which its caller can reach while the link lasts."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(address, 16) for address in line.split()[0].split("-"))
        if start <= response["y"].ctypes.data < end:
            return np.frombuffer((ctypes.c_uint8 * (16 * LARGE)).from_address(start + 4096), np.uint8)
    raise AssertionError("the output is not mapped")


def test_a_computed_output_is_not_copied(serve, world):
    model = serve(setting="")
    responses = [model.call({"x": X + n}, params={"do": "steps"}) for n in range(LEARNING + 5)]
    assert all((response["y"] == X + n + 1).all() for n, response in enumerate(responses))
    assert world.copied()[1] == LEARNING * LARGE
    assert world.instances()[0]["memory_bytes"] == len(responses) * LARGE, "the steps are in private memory"

    call(other := world.connect("m"))
    other.close()
    assert not call(model).params["shared"], "the model may now hold another caller's data"


def test_a_kept_array_is_the_models_alone(serve, world, repository):
    model, other = serve(), world.connect("m")
    assert not any(call(other, "keep").params["shared"] for _ in range(2 * LEARNING)), "it is always kept"
    learn(model)
    response = call(model, "keep")
    assert response.params["shared"] and (response["y"] == X + 1).all()
    assert world.copied()[1] == (3 * LEARNING + 1) * LARGE
    segment_of(response)[:] = 0
    del response
    learn(model)
    assert (call(other, "recall")["y"] == X + 1).all()
    call(model, "forget")

    assert call(model, "scribble").params["shared"]
    call(model, "join")
    model.close()
    assert (call(other, "recall")["y"] == X + 151).all()
    other.close()
    eventually(lambda: world.instances()[0]["memory_bytes"] == 0)
    assert repository.stop() == 0 and "ERROR" not in repository.log() and "signal" not in repository.log()


def test_a_wrong_guess_leaves_nothing_with_the_caller(serve, world):
    serve()
    for do in "secret", "half", "raise", "keep a secret":
        model = world.connect("m")
        segment = segment_of(learn(model))
        if do == "raise":
            with fails("INTERNAL", "AttributeError", "pop"):
                call(model, do)
        else:
            response = call(model, do)
            assert response.params["shared"] and (response["y"] == (X + 1)[: response["y"].size]).all()
        assert SECRET not in segment, do
    assert (call(model, "recall")["y"] == SECRET).all()


def test_zeros_resizing_and_forking(serve):
    model = serve()
    for do, expected in ("zeros", 0 * X), ("resize", np.concatenate([X + 1, 0 * X])), ("fork", X + 2):
        learn(model)
        response = call(model, do)
        assert response.params.get("shared", True) and np.array_equal(response["y"], expected), do


def test_near_the_budget_outputs_are_copied(serve):
    model = serve("--budget", "32MiB")
    held = [learn(model)] + [call(model) for _ in range(7)]
    assert all((response["y"] == X + 1).all() for response in held)
    assert not held[-1].params["shared"]


def test_a_batch_of_several_callers_is_private(serve, world):
    config = VECTORS + "max_batch_size: 2 dynamic_batching { max_queue_delay_microseconds: 60000000 }"
    models = [serve(config=config), world.connect("m")]
    for model in models:
        full = [model.call({"x": np.stack([X, X])}).params["shared"] for _ in range(LEARNING + 1)]
        assert full[-1]
    with ThreadPoolExecutor() as pool:
        responses = list(pool.map(lambda model: model.call({"x": np.tile(X, (1, 2))}), models))
    assert not any(response.params["shared"] for response in responses)


@pytest.mark.parametrize("variable", ["TENSORDUCT_ALLOCATOR", "TENSORDUCT_NATIVE"])
def test_without_the_allocator_outputs_are_copied(serve, world, monkeypatch, variable):
    monkeypatch.setenv(variable, "off")
    model = serve(setting="off" if variable == "TENSORDUCT_ALLOCATOR" else "all")
    assert all((call(model)["y"] == X + 1).all() for _ in range(2 * LEARNING))
    assert world.copied()[1] == 2 * LEARNING * LARGE
