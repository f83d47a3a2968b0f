"""The requests to ensembles. A case loads its ensemble first, unless an earlier case has."""

import itertools
import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from . import control_cases, doors, ensembles, wire
from .doors import DOORS, Call
from .inference_cases import FOUR, SHARED, Case, through
from .servers import Server
from .tensors import Tensor, sample
from .wire import Answer

PLAIN = ("json", "raw")
IN = replace(FOUR, name="IN")
SPARE = Tensor("SPARE", "FP32", [4], [1.0, 2.0, 4.0, 3.0])


def cases(rng: random.Random) -> Iterator[Case]:
    yield from _loads()
    for group in (_graphs, _shapes, _labels):
        yield from group(rng)
    for group_without_chance in (_descriptions, _optional, _versions, _passed_on, _failures, _streams, _statistics):
        yield from group_without_chance()


def _load(server: Server, model: str) -> Answer:
    answer = wire.http(server, f"POST /v2/repository/models/{model}/load")
    return {"status": "OK", "loads": wire.succeeded(answer), "#error": answer.get("#error")}


def _loaded(model: str, cases: Iterable[Case]) -> Iterator[Case]:
    def ask(server: Server, question: Callable[[Server], Answer]) -> Answer:
        if not wire.succeeded(wire.http(server, f"GET /v2/models/{model}/ready")):
            _load(server, model)
        return question(server)

    for name, question in cases:
        yield name, partial(ask, question=question)


def _calls(about: str, call: Call, chosen: Iterable[str] = PLAIN, bad: bool = False) -> Iterator[Case]:
    name = f"{'bad ' if bad else ''}ensemble {call.model} {about}".rstrip()
    return _loaded(call.model, through(name, call, chosen))


def _outputs(*names: str) -> list[tuple[str, doors.Parameters]]:
    return [(name, {}) for name in names]


def _loads() -> Iterator[Case]:
    for model in ensembles.SERVED | ensembles.DOUBTFUL:
        yield f"ensemble {model} load", partial(_load, model=model)


def _descriptions() -> Iterator[Case]:
    for model in ensembles.SERVED:
        yield from _loaded(model, control_cases.descriptions_of(model, "", "ensemble "))


def _graphs(rng: random.Random) -> Iterator[Case]:
    for model in ("chain", "nested", "decorated", "namespaced"):
        yield from _calls("", Call(model, [IN], _outputs("OUT")), DOORS)
    yield from _calls("", Call("words", [sample(rng, "BYTES", [1], "IN")], _outputs("OUT")), DOORS)
    for model, x, outputs in (
        ("fan", IN, ["A", "B", "C"]),
        ("diamond", sample(rng, "INT32", [4], "IN"), ["SUM", "OUT"]),
        ("passed_through", IN, ["IN", "OUT"]),
    ):
        for count in range(len(outputs) + 1):
            for names in itertools.combinations(outputs, count):
                yield from _calls(f"outputs {list(names)}", Call(model, [x], _outputs(*names)), PLAIN + SHARED)


def _shapes(rng: random.Random) -> Iterator[Case]:
    """Each ensemble has the shapes that it takes, and then those that it or a step refuses."""
    shapes: dict[str, tuple[list[list[int]], list[list[int]]]] = {
        "rows": ([[1, 4], [4, 4]], [[5, 4], [4]]),
        "rows_as_matrix": ([[1, 4], [3, 4]], []),
        "rows_ending_in_matrix": ([[1, 4], [3, 4]], []),
        "row_as_vector": ([[1, 4]], [[2, 4]]),
        "vector_as_row": ([[4]], [[1, 4]]),
        "matrix_as_rows": ([[1, 4], [4, 4]], [[5, 4], [0, 4]]),
        "fewer_rows": ([[2, 4]], [[3, 4]]),
        "step_reshapes": ([[4]], [[2, 2]]),
        "step_takes_scalars": ([[1, 1], [3, 1]], [[3]]),
        "reshaped_input": ([[4]], [[2, 2]]),
        "reshaped_output": ([[4]], []),
        "reshaped_rows": ([[1, 4], [3, 4]], [[3, 2, 2]]),
        "reshaped_row": ([[1, 2, 2]], [[2, 2, 2]]),
        "reshaped_any": ([[1, 2, 2], [3, 2, 2]], [[5, 2, 2]]),
        "reshaped_scalars": ([[1, 1], [3, 1]], []),
        "image": ([[1, 2, 2]], []),
        "narrowing": ([[4]], [[3]]),
        "narrowed": ([[4], [3], [0], [5000]], []),
    }
    for model, (taken, refused) in shapes.items():
        for shape in taken + refused:
            call = Call(model, [sample(rng, "FP32", shape, "IN")], _outputs("OUT"))
            fits_region = 0 < len(call.inputs[0].values) < 1000
            yield from _calls(f"shape {shape}", call, PLAIN + SHARED if fits_region else PLAIN, shape in refused)


def _labels(rng: random.Random) -> Iterator[Case]:
    flat = ("chain", "nested", "own_labels", "empty_labels", "nested_labels", "earlier_labels", "vector_as_row")
    inputs = dict.fromkeys((*flat, "reshaped_output", "older_ensemble"), IN)
    for model, shape in (("rows", [3, 4]), ("row_as_vector", [1, 4]), ("matrix_as_rows", [2, 4])):
        inputs[model] = sample(rng, "FP32", shape, "IN")
    for model, x in inputs.items():
        yield from _calls("top 4", Call(model, [x], [("OUT", {"classification": 4})]))


def _optional() -> Iterator[Case]:
    for inputs in ([], [IN], [SPARE], [IN, SPARE]):
        given = [x.name for x in inputs]
        for model, outputs in itertools.product(
            ("optional_to_optional", "optional_to_required"), (["OUT"], ["SPARE_OUT"], [])
        ):
            call = Call(model, inputs, _outputs(*outputs))
            yield from _calls(f"given {given} outputs {outputs}", call, bad=len(inputs) < 2)
        for model in (
            "optional_to_required_to_optional",
            "optional_nested",
            "left_out_to_optional",
            "optional_passed_through",
        ):
            yield from _calls(f"given {given}", Call(model, inputs), bad=len(inputs) < 2)
    yield from _calls("given []", Call("left_out_to_required", []), bad=True)
    yield from _calls("given []", Call("optional_to_stream", []), ["stream"], bad=True)


def _versions() -> Iterator[Case]:
    for model in ("newest_step", "older_step", "step_zero"):
        yield from _calls("", Call(model, [Tensor("IN", "INT32", [1], [1])]))
    for version in ("", "1", "2", "10"):
        yield from _calls(f"version '{version}'", Call("versioned", [IN], version=version), bad=version == "1")


def _passed_on() -> Iterator[Case]:
    sets: list[doors.Parameters] = [{}, {"s": 'é"', "i": -(2**62), "b": True}, {"priority": 1, "timeout": 10**8}]
    for model, parameters in itertools.product(("inspected", "inspected_nested"), sets):
        call = Call(model, [IN], parameters=parameters, id="é-1" if parameters else "")
        yield from _calls(f"parameters {list(parameters)}", call, (*PLAIN, "stream"))


def _failures() -> Iterator[Case]:
    for code in ("raise", "INTERNAL", "NOT_FOUND", "INVALID_ARG", "UNAVAILABLE", "UNSUPPORTED"):
        call = Call("failing", [Tensor("IN", "BYTES", [1], [code.encode()])], id="7")
        yield from _calls(code, call, (*PLAIN, "stream"), bad=True)
        yield from _calls(f"{code} in a step that is not needed", replace(call, outputs=_outputs("FINE")))
    yield from _calls("", Call("lying", [IN]))
    yield from _calls("", Call("lied_to", [IN]), bad=True)
    yield from _calls("inner tensor", Call("chain", [IN], _outputs("a")), bad=True)


def _stream(server: Server, call: Call) -> Answer:
    """Leaves out what depends on how far Triton's later steps are when the decoupled one ends."""
    answer = doors.stream(server, [call])
    replies = answer.pop("replies", {}).get(call.id, [])
    end = ("bare flag", "response", "error")[call.inputs[0].values[1]]
    answer["#replies"] = replies
    answer["failed"] = [reply.get("failed", False) for reply in replies[-1:]] == [True]
    if end != "error":
        answer["outputs"] = [reply["outputs"] for reply in replies if reply.get("outputs")]
    if end != "bare flag" or call.parameters["triton_enable_empty_final_response"]:
        flags = [reply["parameters"]["triton_final_response"]["bool_param"] for reply in replies]
        answer["only the last is final"] = flags == [False] * (len(flags) - 1) + [True]
    return answer


def _streams() -> Iterator[Case]:
    streamed = [name for name in ensembles.SERVED if name.startswith("streamed")]
    for model in (*streamed, "optional_to_stream", "only_declared_decoupled"):
        for flag, count, end in itertools.product((False, True), (0, 3), range(3)):
            call = Call(model, [Tensor("IN", "INT32", [2], [count, end])], id="a")
            call.parameters = {"triton_enable_empty_final_response": flag}
            name = f"ensemble {model} decoupled {count} end {end} flag {flag}"
            yield from _loaded(model, [(name, partial(_stream, call=call))])
        yield from _calls("unary", Call(model, [Tensor("IN", "INT32", [2], [1, 0])]), bad=True)


def _statistics() -> Iterator[Case]:
    yield from _calls("", Call("counted", [Tensor("IN", "FP32", [3, 4], IN.values * 3)]))
    statistics = partial(control_cases.statistics, protocol="http", model="counted")
    yield from _loaded("counted", [("ensemble counted statistics", statistics)])
