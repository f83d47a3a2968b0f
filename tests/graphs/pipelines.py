"""Makes up pipelines whose every call fits in a quarter of the budget, and floods of such calls that do not."""

import random
from dataclasses import dataclass

import numpy as np
from machine import is_batching
from random_graphs import Choices, Writer, random_ensemble
from reference import Reference
from repository import Ensemble, Model, Step

# A quarter, less the eighth by which a size may be rounded up.
FOOTPRINT_SHARE = 1 / 4 * 8 / 9
MAX_INPUT_BYTES = 2 << 20
SINGLE_ROUTES = ["http", "grpc", "call"]
STREAM_ROUTES = ["one_stream", "grpc_stream", "stream"]


@dataclass
class Flood:
    """Calls of one model that all start at once."""

    model: Model | Ensemble
    programs: list  # for each call
    input_bytes: int
    routes: list  # which the calls take in turn: a `how` of a client's, or "one_stream" for a gRPC stream in common
    variants: int = 4  # of the inputs

    def step(self, number):
        """Returns a call as a program's `start` step."""
        ensemble = isinstance(self.model, Ensemble)
        return {
            "op": "start",
            "call": number,
            "model": self.model.name,
            "programs": self.programs[number],
            "how": self.routes[number % len(self.routes)],
            "inputs": list(range(self.model.inputs if ensemble else 1)),
            "wanted": len(self.model.outputs) if ensemble else 1,
            "donate": False,
        }

    def inputs(self, variant):
        values = np.arange(self.input_bytes // 4, dtype=np.uint32)
        return [values + 1000 * variant + index for index in self.step(0)["inputs"]]


def chain(name, *models):
    tensors = ["x0", *(f"t{index}" for index in range(len(models)))]
    steps = [Step(model, [tensors[index]], [tensors[index + 1]]) for index, model in enumerate(models)]
    return Ensemble(name, 1, steps, tensors[-1:])


def diamond(name, top, left, right, bottom):
    steps = [Step(top, ["x0"], ["t0"]), Step(left, ["t0"], ["t1"]), Step(right, ["t0"], ["t2"])]
    return Ensemble(name, 1, [*steps, Step(bottom, ["t1", "t2"], ["t3"])], ["t3"])


def random_pipelines(seed):
    rng = random.Random(f"pipelines {seed}")
    python = [
        Model("plain", "triton", "Plain"),
        Model("twins", "triton", rng.choice(["Plain", "Async"]), instances=2),
        Model("batch", "triton", "Plain"),
        Model("function", "function", "function"),
        rng.choice(
            [Model("stream", "triton", code) for code in ("Stream", "ThreadStream", "AsyncStream")]
            + [Model("stream", "function", "generator")]
        ),
    ]
    for rank, model in enumerate(rng.sample(python, len(python))):
        model.rank = rank
    models = [*python, Model("go", "go", "unary", instances=rng.randint(1, 2)), Model("go_stream", "go", "stream")]
    single = [model for model in models if not model.decoupled]
    first, second = rng.sample(single, 2)
    models += [chain("there_and_back", first, second, first), diamond("diamond", *rng.choices(single, k=4))]
    for number in range(4):
        models.append(random_ensemble(rng, f"ensemble{number}", models, rng.choice(models[:-2])))
    return models


@dataclass
class StageChoices(Choices):
    growths_left: int = 2

    def writer(self, model, rank, inputs):
        return StageWriter(self, model, rank, inputs)


class StageWriter(Writer):
    """Writes a stage: it may be slow, may call other models, and makes outputs 1 to 4 times as large as its input."""

    def write(self, outputs, responses):
        if self.chance(0.3):
            self.add("sleep", seconds=self.rng.choice([0.002, 0.01]))
        while self.choices.calls_left and self.chance(0.5):
            self.start()
        while self.unfinished:
            self.finish()
        for response in range(responses):
            made = [self.output() for _ in range(outputs)]
            drop = list(self.families) if response == responses - 1 else made
            self.add("send", outputs=made, drop=drop, recall=False, **self.ways(made))
            self.forget(drop)
        return self.steps

    def inputs(self, callee):
        return [self.pick() for _ in range(callee.inputs if isinstance(callee, Ensemble) else 1)]

    def owns(self, families):
        return False  # its outputs are made of its inputs, so it gives none away

    def output(self):
        made = self.mix(others=list(self.families))
        if self.choices.growths_left and self.chance(0.4):
            self.choices.growths_left -= 1
            self.steps[-1]["times"] = self.rng.randint(2, 4)
        return made


class Footprint(Reference):
    """Adds up every tensor that passes between models in one call, as if none were freed before its end."""

    def __init__(self, models):
        super().__init__(models)
        self.total = 0
        self.largest_batch = 0

    def start(self, step, arrays):
        self.total += sum(array.nbytes for array in arrays)
        return super().start(step, arrays)

    def call(self, model, programs, inputs):
        before = self.total
        responses = super().call(model, programs, inputs)
        if not isinstance(model, Ensemble):
            self.total += sum(array.nbytes for response in responses for array in response)
        if is_batching(model.name):
            own = self.total - before + sum(array.nbytes for array in inputs)
            self.largest_batch = max(self.largest_batch, model.batch_size * own)
        return responses


def random_flood(seed, number, models, budget_bytes):
    rng = random.Random(f"flood {seed} {number}")
    [model] = rng.choices(models, [3 if isinstance(model, Ensemble) else 1 for model in models])
    calls_left = rng.randint(0, 1) if isinstance(model, Ensemble) else rng.randint(1, 3)
    choices = StageChoices(rng, models, number, threshold=0, calls_left=calls_left)
    programs, _ = choices.programs(model, rank=-1, inputs=1, outputs=1)
    routes = STREAM_ROUTES if model.decoupled else SINGLE_ROUTES + STREAM_ROUTES[:1]
    flood = Flood(model, [programs] * rng.choice([32, 64]), 4, rng.choice([routes, [rng.choice(routes)]]))

    footprint = Footprint(models)
    footprint.start(flood.step(0), flood.inputs(0))
    elements = int(budget_bytes * FOOTPRINT_SHARE / max(footprint.total, footprint.largest_batch))
    flood.input_bytes = min(4 * elements, MAX_INPUT_BYTES)
    return flood
