"""Runs the programs that tell the generic models, and their callers, what to do with their tensors.

A program is a list of steps on numbered registers, which hold UINT32 vectors. The first registers are the inputs.
A model gets its program as JSON in the input "p0", so one repository serves any number of graphs.

    new     makes `into`, of `length` elements, from `salt`
    mix     makes `into`: `of`, repeated `times`, plus the checksum of `others`
    slice   makes `into`, a view of `of`
    write   changes `of` in place: every element, or the one `at` an index
    sleep   waits for `seconds`
    start   begins the `call` of a `model`, with one of `programs` for each model that will run
    finish  waits for a `call`, and puts the outputs of all its responses `into` registers. With `writable`,
            it copies those that the Python package gives read-only because others can see them
    send    makes a response of `outputs`, and forgets the registers in `drop`
    keep    holds `registers` after the call. Later calls check them, and `scribble` on them if that is set
    reverse, take   reorder the list of inputs, and take each in turn, in a Go model

gomodel/ runs the same steps in Go, and core/tests/graphs in C.
"""

import json
import threading
import time
import zlib
from collections import deque
from dataclasses import dataclass

import numpy as np

MAX_TENSORS = 36  # of 512 bytes each, these are more than a record takes inline
KEPT_CALLS = 6


def is_batching(model):
    return model.startswith("batch")


def encode_inputs(step, arrays):
    """Returns the inputs of a `start` step by name, in the shapes that its model takes."""
    inputs = {f"x{index}": array for index, array in enumerate(arrays)}
    for index, program in enumerate(step["programs"]):
        inputs[f"p{index}"] = np.frombuffer(json.dumps(program, separators=(",", ":")).encode(), np.uint8)
    if is_batching(step["model"]):
        return {name: array[np.newaxis] for name, array in inputs.items()}
    return inputs


def decode_inputs(inputs):
    """Returns a call's program and its tensors."""
    return json.loads(inputs["p0"].tobytes()), [inputs[f"x{index}"] for index in range(len(inputs) - 1)]


def output_names(count):
    return [f"y{index}" for index in range(count)]


def flat(array):
    return array if array.ndim == 1 else array[0]


def difference(actual, expected):
    """Says how two vectors differ, or returns "" if they do not."""
    if actual.shape != expected.shape:
        return f"it has the shape {actual.shape}, not {expected.shape}"
    if np.array_equal(actual, expected):
        return ""
    wrong = np.flatnonzero(actual != expected)
    first = wrong[0]
    return f"{len(wrong)} of {len(actual)} elements differ; [{first}] is {actual[first]}, not {expected[first]}"


@dataclass
class Kept:
    arrays: list
    copies: list
    scribble: bool
    graph: int


class Keeper:
    """The tensors that one model or caller has kept from its last few calls."""

    def __init__(self):
        self.calls = deque(maxlen=KEPT_CALLS)
        self.lock = threading.Lock()

    def keep(self, arrays, scribble, graph):
        with self.lock:
            self.calls.append(Kept(arrays, [array.copy() for array in arrays], scribble, graph))

    def check(self):
        with self.lock:
            for index, kept in enumerate(self.calls):
                problem = "".join(map(difference, kept.arrays, kept.copies))
                if problem:
                    del self.calls[index]
                    raise AssertionError(f"a tensor kept in graph {kept.graph} has changed: {problem}")
                if kept.scribble:
                    for array in kept.arrays:
                        array += 1
                    kept.copies = [array.copy() for array in kept.arrays]

    def constants(self):
        with self.lock:
            return [array for kept in self.calls if not kept.scribble for array in kept.arrays]


def recall(array, earlier):
    """Returns an earlier array with the same values in place of this one, as a model with a cache would."""
    return next((other for other in earlier if np.array_equal(other, array)), array)


class Machine:
    """One run of a program. Its host has `start(step, arrays)`, `finish(started)` and `empty(step, length)`."""

    def __init__(self, host, keeper, inputs, salt=0):
        self.host, self.keeper, self.salt = host, keeper, salt
        self.registers = dict(enumerate(map(flat, inputs)))
        self.calls = {}

    def run(self, program):
        """Yields each response, as a list of arrays to which it holds no reference itself."""
        for step in program:
            if step["op"] == "send":
                yield self.send(step)
            else:
                self.do(step)

    def do(self, step):
        getattr(self, step["op"])(step)

    def new(self, step):
        values = np.arange(step["length"], dtype=np.uint32)
        values *= 2654435761
        values += step["salt"] + self.salt
        if step["shared"]:
            self.registers[step["into"]] = self.host.empty(step, len(values))
            self.registers[step["into"]][:] = values
        else:
            self.registers[step["into"]] = values

    def mix(self, step):
        checksum = 0
        for register in step["others"]:
            checksum = zlib.crc32(np.ascontiguousarray(self.registers[register]), checksum)
        source = self.registers[step["of"]]
        if step["times"] > 1:
            source = np.tile(source, step["times"])
        out = self.host.empty(step, len(source)) if step["shared"] else None
        self.registers[step["into"]] = np.add(source, np.uint32(checksum), out=out)

    def slice(self, step):
        source = self.registers[step["of"]]
        start = step["start"] % len(source)
        self.registers[step["into"]] = source[start : start + step["length"]][:: step["stride"]]

    def write(self, step):
        target = self.registers[step["of"]]
        if "at" in step:
            target = target[step["at"] % len(target) :][:1]
        target *= 3
        target += step["salt"]

    def sleep(self, step):
        time.sleep(step["seconds"])

    def reverse(self, step):
        """Only Go has a list of inputs."""

    take = reverse

    def start(self, step):
        self.calls[step["call"]] = self.host.start(step, self._gather(step["inputs"], step["drop"]))

    def finish(self, step):
        self.receive(step, self.host.finish(self.calls.pop(step["call"])))

    def receive(self, step, responses):
        arrays = [flat(array) for response in responses for array in response]
        if step["writable"]:
            arrays = [array if array.flags.writeable else array.copy() for array in arrays]
        self.registers.update(zip(step["into"], arrays, strict=True))

    def send(self, step):
        arrays = self._gather(step["outputs"], step["drop"])
        if step["recall"]:
            return [recall(array, self.keeper.constants()) for array in arrays]
        return arrays

    def keep(self, step):
        self.keeper.keep([self.registers[register] for register in step["registers"]], step["scribble"], step["graph"])

    def _gather(self, registers, drop):
        arrays = [self.registers[register] for register in registers]
        for register in drop:
            del self.registers[register]
        return arrays
