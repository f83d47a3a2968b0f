"""A repository of generic models, and of ensembles of them."""

import shlex
import sys
from dataclasses import dataclass, field
from pathlib import Path

from machine import MAX_TENSORS, is_batching

HERE = Path(__file__).parent
READ_ONLY = 'parameters { key: "TENSORDUCT_READ_ONLY_INPUTS" value { string_value: "yes" } }\n'


@dataclass
class Model:
    """A model whose name starts with "batch" batches. `code` picks a class, a function or a handler of its `api`."""

    name: str
    api: str  # "triton", "function", "go" or "c"
    code: str
    instances: int = 1
    read_only: bool = False
    batch_size: int = 4
    batch_delay_microseconds: int = 5000
    # A Python model runs one call at a time, so to avoid cycles it calls only models of a higher rank.
    rank: float = float("inf")

    @property
    def decoupled(self):
        return self.code in ("Stream", "ThreadStream", "AsyncStream", "generator", "stream")

    @property
    def is_compiled(self):
        return self.api in ("go", "c")

    @property
    def leaves(self):
        return [self]


@dataclass
class Step:
    model: "Model | Ensemble"
    inputs: list  # the ensemble's tensors, by name
    outputs: list


@dataclass
class Ensemble:
    """Its inputs are x0, x1 and so on, and a program for each of its leaves."""

    name: str
    inputs: int
    steps: list = field(default_factory=list)
    outputs: list = field(default_factory=list)  # the tensors that are y0, y1 and so on

    @property
    def leaves(self):
        return [leaf for step in self.steps for leaf in step.model.leaves]

    @property
    def decoupled(self):
        return any(step.model.decoupled for step in self.steps)

    @property
    def rank(self):
        return min(leaf.rank for leaf in self.leaves)

    def with_programs(self, programs):
        """Yields each step with its own programs, which are a run of the ensemble's."""
        start = 0
        for step in self.steps:
            end = start + len(step.model.leaves)
            yield step, programs[start:end]
            start = end


def declare(side, name, datatype, more=""):
    return f'{side} {{ name: "{name}" data_type: TYPE_{datatype} dims: -1 {more} }}\n'


def triton_config(model):
    ragged = "allow_ragged_batch: true" if is_batching(model.name) else ""
    config = 'backend: "python"\n' + declare("input", "p0", "UINT8", ragged)
    for index in range(MAX_TENSORS):
        config += declare("input", f"x{index}", "UINT32", f"optional: true {ragged}")
        config += declare("output", f"y{index}", "UINT32")
    if is_batching(model.name):
        config += f"max_batch_size: {model.batch_size}\n"
        config += f"dynamic_batching {{ max_queue_delay_microseconds: {model.batch_delay_microseconds} }}\n"
    if model.decoupled:
        config += "model_transaction_policy { decoupled: true }\n"
    return config + (READ_ONLY if model.read_only else "")


def ensemble_config(ensemble):
    programs = [f"p{index}" for index in range(len(ensemble.leaves))]
    public = {tensor: f"y{index}" for index, tensor in enumerate(ensemble.outputs)}
    config = 'platform: "ensemble"\n'
    config += "".join(declare("input", name, "UINT8") for name in programs)
    config += "".join(declare("input", f"x{index}", "UINT32") for index in range(ensemble.inputs))
    config += "".join(declare("output", name, "UINT32") for name in public.values())
    config += "ensemble_scheduling {\n"
    for step, own_programs in ensemble.with_programs(programs):
        config += f'  step {{ model_name: "{step.model.name}" model_version: -1\n'
        for side, prefix, names in (
            ("input", "p", own_programs),
            ("input", "x", step.inputs),
            ("output", "y", step.outputs),
        ):
            for index, name in enumerate(names):
                config += f'    {side}_map {{ key: "{prefix}{index}" value: "{public.get(name, name)}" }}\n'
        config += "  }\n"
    return config + "}\n"


def write_executable(path, *command):
    path.write_text(f"#!/bin/sh\nexec {shlex.join(map(str, command))}\n")
    path.chmod(0o755)


def write_repository(root, models, compiled):
    for model in models:
        version = root / model.name / "1"
        version.mkdir(parents=True)
        if isinstance(model, Ensemble):
            (version.parent / "config.pbtxt").write_text(ensemble_config(model))
            continue
        config = 'backend: "executable"\n'
        if model.api == "triton":
            config = triton_config(model)
            (version / "model.py").write_text(f"from triton_model import {model.code} as TritonPythonModel\n")
            for module in "triton_model.py", "machine.py":
                (version / module).write_text((HERE / module).read_text())
        elif model.api == "function":
            write_executable(version / "model", sys.executable, HERE / "function_model.py", model.name, model.code)
        else:
            write_executable(version / "model", *compiled[model.api], model.name, model.code)
        config += f"instance_group {{ count: {model.instances} kind: KIND_CPU }}\n"
        (version.parent / "config.pbtxt").write_text(config)
