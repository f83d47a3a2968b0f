"""Runs a graph in this process, with a copy of every tensor that passes from one model to another."""

import numpy as np
from machine import Keeper, Machine, difference
from repository import Ensemble


class Reference:
    def __init__(self, models):
        self.models = {model.name: model for model in models}

    def run(self, program, inputs=(), salt=0):
        """Returns a program's responses."""
        machine = Machine(self, Keeper(), [array.copy() for array in inputs], salt)
        steps = [step for step in program if step["op"] not in ("sleep", "keep")]
        return [[array.copy() for array in response] for response in machine.run(steps)]

    def empty(self, step, length):
        return np.empty(length, np.uint32)

    def start(self, step, arrays):
        responses = self.call(self.models[step["model"]], step["programs"], arrays)
        return [response[: step["wanted"]] for response in responses]

    def finish(self, responses):
        return responses

    def call(self, model, programs, inputs):
        if not isinstance(model, Ensemble):
            return self.run(programs[0], inputs)
        # The steps after a decoupled one run once for each of its responses.
        passes = [{f"x{index}": array for index, array in enumerate(inputs)}]
        for step, own_programs in model.with_programs(programs):
            passes = [
                tensors | dict(zip(step.outputs, response, strict=False))
                for tensors in passes
                for response in self.call(step.model, own_programs, [tensors[name] for name in step.inputs])
            ]
        return [[tensors[name].copy() for name in model.outputs] for tensors in passes]


def check(responses, expected):
    assert len(responses) == len(expected), f"{len(responses)} responses came, not {len(expected)}"
    for number, (arrays, expected_arrays) in enumerate(zip(responses, expected, strict=True)):
        for index, (array, expected_array) in enumerate(zip(arrays, expected_arrays, strict=True)):
            problem = difference(array, expected_array)
            assert not problem, f"output {index} of response {number} is wrong: {problem}"
