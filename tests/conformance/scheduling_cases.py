"""Several instances, priorities, sequences, and the statistics of an ensemble's step."""

import json
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from . import control_cases, doors, models, wire
from .doors import DOORS, Call
from .inference_cases import Case
from .servers import Server
from .tensors import Tensor
from .wire import Answer

_TENSORS = models.tensor("input", "X", "INT32", [1]) + models.tensor("output", "REPORT", "BYTES", [1])
_PAUSE = 0.1  # between calls that must arrive in order


def _control(name: str, setting: str) -> str:
    return f'control_input {{ name: "{name}" control {{ kind: CONTROL_SEQUENCE_{name} {setting} }} }} '


_START = _control("START", "int32_false_true: [0, 1]")
_CONTROLS = _START + _control("END", "fp32_false_true: [-1, 2.5]") + _control("READY", "bool_false_true: [false, true]")
_NUMBERED, _NAMED = _control("CORRID", "data_type: TYPE_UINT64"), _control("CORRID", "data_type: TYPE_STRING")
_PATIENT = "max_sequence_idle_microseconds: 60000000 "
_LEVELS = """dynamic_batching {
    priority_levels: 3 default_priority_level: 2
    default_queue_policy { allow_timeout_override: true default_timeout_microseconds: 60000000 }
    priority_queue_policy { key: 1 value { max_queue_size: 2 } }
    priority_queue_policy {
        key: 3 value { allow_timeout_override: true default_timeout_microseconds: 60000000 timeout_action: DELAY }
    }
}"""
_EIGHTS = "max_batch_size: 8 dynamic_batching { preferred_batch_size: 8 max_queue_delay_microseconds: 2000000 }"

# The number of instances, and the config less its tensors.
_MODELS = {
    "pair": (2, "max_batch_size: 1"),
    "batcher": (4, _EIGHTS),
    "step": (2, _EIGHTS),
    "levels": (2, "max_batch_size: 1 " + _LEVELS),
    "direct": (2, f"max_batch_size: 2 sequence_batching {{ {_PATIENT} direct {{}} {_CONTROLS} {_NUMBERED} }}"),
    "oldest": (
        2,
        f"max_batch_size: 2 sequence_batching {{ {_PATIENT} oldest {{ max_candidate_sequences: 2 }} "
        f"{_CONTROLS} {_NUMBERED} }}",
    ),
    "texts": (2, f"max_batch_size: 2 sequence_batching {{ {_PATIENT} {_CONTROLS} }}"),
    "text_control": (1, f"max_batch_size: 2 sequence_batching {{ {_NAMED} }}"),
    "forgetful": (1, "max_batch_size: 1 sequence_batching { max_sequence_idle_microseconds: 200000 }"),
    "iterative": (
        2,
        f"max_batch_size: 2 sequence_batching {{ {_PATIENT} iterative_sequence: true oldest {{}} {_START} }} "
        "model_transaction_policy { decoupled: true }",
    ),
}
_ENSEMBLES = {"to_step": "step", "to_direct": "direct"}


def write(repository: Path) -> None:
    for name, (instances, config) in _MODELS.items():
        models.write(repository, {name: _TENSORS + config}, "scheduled_model.py", instances)
    for name, step in _ENSEMBLES.items():
        (repository / name / "1").mkdir(parents=True)
        maps = 'input_map { key: "X" value: "X" } output_map { key: "REPORT" value: "REPORT" }'
        (repository / name / "config.pbtxt").write_text(
            f'platform: "ensemble" max_batch_size: 2 {_TENSORS}'
            f'ensemble_scheduling {{ step {{ model_name: "{step}" model_version: -1 {maps} }} }}'
        )


def cases() -> Iterator[Case]:
    for model in (*_MODELS, *_ENSEMBLES):
        yield f"scheduling load {model}", partial(wire.http, route=f"POST /v2/repository/models/{model}/load")
        yield from control_cases.descriptions_of(model, "", "scheduling ")
    yield "scheduling short calls pass a long one", _short_calls
    yield "scheduling one batch over four instances", _one_batch
    yield "scheduling priorities", _priorities
    yield "scheduling statistics of a step", _step_statistics
    yield from _sequences()


def _call(model: str, x: int = 0, rows: int = 1, **parameters: Any) -> Call:
    return Call(model, [Tensor("X", "INT32", [rows, 1], [x] * rows)], parameters=parameters)


def _report(reply: Answer) -> Answer:
    """Keeps the status and the model's report."""
    text = reply.get("outputs", {}).get("REPORT", {"data": ["{}"]})["data"][0]
    return {key: reply[key] for key in ("status", "#error", "failed") if key in reply} | dict(json.loads(text))


def _ask(server: Server, call: Call, door: str = "json") -> Answer:
    return _report(DOORS[door](server, call)) | {"#ended": time.time()}


def _overlapping(server: Server, calls: list[Call], pause: float = 0) -> list[Answer]:
    with ThreadPoolExecutor(len(calls)) as pool:
        futures = []
        for call in calls:
            futures.append(pool.submit(_ask, server, call))
            time.sleep(pause)
        return [future.result() for future in futures]


def _short_calls(server: Server) -> Answer:
    long, *short = _overlapping(server, [_call("pair", 3000), *[_call("pair", 100)] * 6], pause=0.02)
    return {"status": long["status"], "passed": [reply["#ended"] < long["#ended"] for reply in short]}


def _one_batch(server: Server) -> Answer:
    replies = _overlapping(server, [_call("batcher")] * 8)
    return {"status": replies[0]["status"], "batches": [reply["#batch"] for reply in replies]}


def _priorities(server: Server) -> Answer:
    """One instance comes free, and takes all the calls that wait."""
    waiting = {
        "delayed": _call("levels", 20, priority=3, timeout=1000),
        "low": _call("levels", 20, priority=3),
        "default": _call("levels", 20),
        "beyond": _call("levels", 20, priority=4),
        "late": _call("levels", 20, timeout=1000),
        "high": _call("levels", 20, priority=1),
        "high too": _call("levels", 20, priority=1),
        "one too many": _call("levels", 20, priority=1),
    }
    _, _, *replies = _overlapping(server, [_call("levels", 3000), _call("levels", 2000), *waiting.values()], _PAUSE)
    named = dict(zip(waiting, replies, strict=True))
    ran = sorted((reply["#started"], name) for name, reply in named.items() if wire.succeeded(reply))
    statuses = {name: reply["status"] for name, reply in named.items()}
    return {"status": "OK", "order": [name for _, name in ran], "statuses": statuses}


def _step_statistics(server: Server) -> Answer:
    for _ in range(40):
        _overlapping(server, [_call("to_step", rows=2)] * 4)
    figures = {model: control_cases.statistics(server, "http", model) for model in ("step", "to_step")}
    return {"status": "OK", **figures}


def _series(server: Server, calls: list[Call], door: str) -> Answer:
    return {"status": "OK", "replies": [_ask(server, call, door) for call in calls]}


def _whole(model: str, id: int | str, *values: int) -> list[Call]:
    return [
        _call(model, x, sequence_id=id, sequence_start=i == 0, sequence_end=i == len(values) - 1)
        for i, x in enumerate(values)
    ]


def _interleaved(server: Server, model: str, ids: list[Any]) -> Answer:
    """Sends more sequences than there are seats on one stream, and waits for no reply."""
    calls = [
        call
        for step in zip(*(_whole(model, id, 1 + i, 5, 2) for i, id in enumerate(ids)), strict=True)
        for call in step
    ]
    for number, call in enumerate(calls):
        call.id = str(number)
    return _streamed(server, calls)


def _streamed(server: Server, calls: list[Call]) -> Answer:
    answer = doors.stream(server, calls)
    return answer | {"replies": {id: list(map(_report, replies)) for id, replies in answer["replies"].items()}}


def _expired(server: Server) -> Answer:
    first, second = _whole("forgetful", 1, 1, 2)
    _ask(server, first)
    time.sleep(1)
    return _ask(server, second)


def _sequences() -> Iterator[Case]:
    for door in ("json", "raw"):
        for model, id in (("direct", 7), ("oldest", 7), ("texts", "seven"), ("to_direct", 8)):
            first, *_ = whole = _whole(model, id, 1, 2, 3)
            for about, calls in {
                "whole": whole,
                "of one call": _whole(model, id, 4),
                "started twice": [first, *whole],
                "after its end": [*whole, whole[1]],
            }.items():
                yield f"scheduling sequence {about} {model} [{door}]", partial(_series, calls=calls, door=door)
        for about, call in {
            "no id": _call("direct"),
            "id 0": _call("direct", sequence_id=0, sequence_start=True),
            "empty id": _call("texts", sequence_id="", sequence_start=True),
            "no start": _call("direct", sequence_id=99),
            "start not a bool": _call("direct", sequence_id=99, sequence_start=1),
            "two rows": _call("direct", rows=2, sequence_id=99, sequence_start=True),
            "text for a number": _call("direct", sequence_id="a", sequence_start=True),
            "number for a text": _call("text_control", sequence_id=99, sequence_start=True),
            "long id": _call("texts", sequence_id="x" * 129, sequence_start=True),
        }.items():
            yield f"bad scheduling sequence {about} [{door}]", partial(_ask, call=call, door=door)
    yield "scheduling interleaved direct", partial(_interleaved, model="direct", ids=list(range(11, 18)))
    yield "scheduling interleaved oldest", partial(_interleaved, model="oldest", ids=list(range(11, 18)))
    yield "scheduling interleaved texts", partial(_interleaved, model="texts", ids=list("abcdefg"))
    yield "scheduling text as a control", partial(_ask, call=_whole("text_control", "a", 1)[0])
    yield "bad scheduling sequence expired", _expired
    passes = [Call("iterative", [Tensor("X", "INT32", [1, 1], [count])], id=str(count)) for count in range(1, 7)]
    yield "scheduling iterative", partial(_streamed, calls=passes)
