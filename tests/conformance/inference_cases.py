"""The inference requests. A case whose name starts with "bad" is one that the servers may refuse."""

import itertools
import math
import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from . import doors
from .doors import DOORS, Call, place
from .servers import Server
from .tensors import DATATYPES, Tensor, encode, sample
from .wire import HEADER_LENGTH, Answer

Case = tuple[str, Callable[[Server], Answer]]
MAIN = ("json", "binary", "typed", "raw", "stream")
SHARED = ("shm-http", "shm-grpc")
FOUR = Tensor("X", "FP32", [4], [0.25, 7.5, -1.0, 3.0])


def cases(rng: random.Random) -> Iterator[Case]:
    for group in (_datatypes, _features, _invalid):
        yield from group(rng)
    for group_without_chance in (_http_bodies, _grpc_messages, _streams, _regions):
        yield from group_without_chance()


def through(name: str, call: Call, chosen: Iterable[str] = MAIN) -> Iterator[Case]:
    for door in chosen:
        yield f"{name} [{door}]", partial(DOORS[door], call=call)  # type: ignore[call-arg]


def _one(datatype: str, values: list[Any]) -> Call:
    return Call("echo", [Tensor(datatype, datatype, [1, len(values)], values)], [(datatype + "_OUT", {})])


def _round_trip(server: Server, door: str, values: list[float]) -> Answer:
    answer = DOORS[door](server, _one("FP64", values))
    return answer | {"exact": answer["outputs"]["FP64_OUT"].pop("data") == values}


def _datatypes(rng: random.Random) -> Iterator[Case]:
    for datatype in DATATYPES:
        for model in ["echo"] if datatype == "BF16" else ["echo", "arithmetic"]:
            x = sample(rng, datatype, [rng.randint(1, 4), rng.randint(2, 6)])
            yield from through(
                f"{model} {datatype}", Call(model, [x], [(x.name + "_OUT", {})]), doors.doors_for(datatype)
            )
    several = [sample(rng, datatype, [2, 3]) for datatype in ("INT8", "FP64", "BYTES", "UINT16", "BOOL", "INT64")]
    yield from through("several datatypes", Call("echo", several), DOORS)
    yield from through("large", Call("vector", [sample(rng, "FP32", [50_000], "X")]), DOORS)
    yield from through("empty [0]", Call("vector", [Tensor("X", "FP32", [0], [])]))
    for datatype in ("INT32", "BYTES"):
        yield from through(
            f"empty [2,0] {datatype}", Call("echo", [sample(rng, datatype, [2, 0])]), [*MAIN, "json-nested"]
        )
    for datatype in ("FP32", "FP64"):
        yield from through(f"special {datatype}", _one(datatype, [math.nan, math.inf, -math.inf, -0.0]))
    doubles = [0.21946542841044636, 5e-324, *(rng.random() for _ in range(200))]
    for door in MAIN:
        yield f"long doubles [{door}]", partial(_round_trip, door=door, values=doubles)
    yield from through("BYTES with zeros", _one("BYTES", [b"a\0b", b"", b"\0"]))
    yield from through("BYTES not UTF-8", _one("BYTES", [b"\xff\xfe", rng.randbytes(300)]), MAIN[1:])
    as_json = replace(_one("BYTES", [b"\xff\xfe"]), outputs=[("BYTES_OUT", {"binary_data": False})])
    yield from through("BYTES not UTF-8 as JSON", as_json, ["binary"])


def _features(rng: random.Random) -> Iterator[Case]:
    ab = [sample(rng, "INT32", [4], name) for name in "BA"]
    for count in range(4):
        for names in itertools.combinations(("PRODUCT", "SUM", "DIFFERENCE"), count):
            yield from through(f"outputs {list(names)}", Call("trio", ab, [(n, {}) for n in names]), MAIN + SHARED)
    yield from through("mixed forms", Call("trio", ab, [("SUM", {"binary_data": False}), ("PRODUCT", {})]), ["binary"])
    listed = Call("trio", ab, [("SUM", {})], {"binary_data_output": True})
    yield from through("binary_data_output with listed outputs", listed, ["json"])
    yield from through("output not produced", replace(_one("INT8", [1]), outputs=[("INT8_OUT", {}), ("FP32_OUT", {})]))
    yield from through("writes its input", Call("scribble", [FOUR], [("X_OUT", {})]), MAIN + SHARED)

    x, y = sample(rng, "INT32", [1], "X"), sample(rng, "INT32", [4], "Y")
    for version in ("", "2", "10"):
        yield from through(f"version '{version}'", Call("describe", [x], version=version, id="é-1"))
    yield from through("reshape", Call("describe", [x, y]))
    yield from through("no optional input", Call("describe", []))
    for parameters in ({"s": 'é"', "i": -(2**62), "b": True}, {"f": 1.5}, {"priority": 1, "timeout": 10**7}):
        yield from through(f"parameters {list(parameters)}", Call("describe", [x], parameters=parameters))

    rows = sample(rng, "FP32", [3, 4], "X")
    for model in ("batched", "completed"):
        yield from through(f"batch of {model}", Call(model, [rows]), DOORS)
    for k, (model, scores) in itertools.product((0, 1, 3, 9), (("scores", FOUR), ("batched", rows))):
        name = f"{'' if k else 'bad '}top {k} of {model}"
        yield from through(name, Call(model, [scores], [("X_OUT", {"classification": k})]))
    for datatype in (datatype for datatype in DATATYPES if datatype != "BYTES"):  # BYTES kills Triton
        top = replace(_one(datatype, [3, 100, 0, 7]), outputs=[(datatype + "_OUT", {"classification": 3})])
        bad = "bad " if datatype in ("BOOL", "FP16", "BF16") else ""
        yield from through(f"{bad}top of {datatype}", top, ["binary", "raw"])
    yield from through("bad top in a region", Call("scores", [FOUR], [("X_OUT", {"classification": 1})]), SHARED)


def _invalid(rng: random.Random) -> Iterator[Case]:
    a, b = (sample(rng, "INT32", [4], name) for name in "AB")
    good = Call("trio", [a, b])

    def matrix(shape: list[int], count: int, datatype: str = "INT32") -> Call:
        return Call("echo", [replace(sample(rng, datatype, [count]), shape=shape)])

    calls = {
        "model": replace(good, model="absent"),
        "version unknown": replace(good, version="7"),
        "version not served": Call("describe", [], version="1"),
        "version not a number": replace(good, version="new"),
        "input missing": replace(good, inputs=[a]),
        "input unknown": replace(good, inputs=[a, replace(b, name="C")]),
        "input extra": replace(good, inputs=[a, b, replace(b, name="C")]),
        "input repeated": replace(good, inputs=[a, b, a]),
        "datatype": replace(good, inputs=[a, sample(rng, "UINT32", [4], "B")]),
        "rank": replace(good, inputs=[a, replace(b, shape=[1, 4])]),
        "scalar": Call("vector", [Tensor("X", "FP32", [], [1.0])]),
        "dimension": replace(good, inputs=[a, sample(rng, "INT32", [5], "B")]),
        "shape negative": matrix([-1, 2], 2),
        "shape overflowing": matrix([2**62 + 1, 8], 3),  # one that wraps to 3 would kill Triton's stub
        "data short": matrix([2, 2], 3),
        "data long": matrix([2, 2], 5),
        "data short BYTES": matrix([2, 2], 3, "BYTES"),
        "data long BYTES": matrix([2, 2], 5, "BYTES"),
        "output unknown": replace(good, outputs=[("Z", {})]),
        "output repeated": replace(good, outputs=[("SUM", {}), ("SUM", {})]),
        "classification type": replace(good, outputs=[("SUM", {"classification": "2"})]),
        "classification negative": replace(good, outputs=[("SUM", {"classification": -1})]),
        "parameter reserved": replace(good, parameters={"triton_x": 1}),
        "parameter type": replace(good, parameters={"timeout": "soon"}),
        "batch too large": Call("batched", [sample(rng, "FP32", [5, 4], "X")]),
        "batch empty": Call("batched", [sample(rng, "FP32", [0, 4], "X")]),
        "batch missing": Call("batched", [FOUR]),
        "batch uneven": Call("batched", [sample(rng, "FP32", [2, 4], "X"), sample(rng, "FP32", [3, 1], "Y")]),
    }
    for code in [
        "raise",
        "UNKNOWN",
        "INTERNAL",
        "NOT_FOUND",
        "INVALID_ARG",
        "UNAVAILABLE",
        "UNSUPPORTED",
        "ALREADY_EXISTS",
        "CANCELLED",
    ]:
        calls[f"model error {code}"] = Call("fail", [Tensor("X", "BYTES", [1], [code.encode()])])
    for name, call in calls.items():
        yield from through(f"bad {name}", replace(call, id="7"))
    yield from through("bad datatype name", replace(good, inputs=[a, replace(b, datatype="INT33")]), ["json", "raw"])
    yield from through("bad unary call, decoupled", Call("repeat", [Tensor("X", "INT32", [2], [1, 0])]), MAIN[:4])
    for datatype, value in (("INT8", -441), ("INT8", 242), ("UINT8", 256), ("INT16", 40_000), ("UINT16", 70_000)):
        yield from through(f"bad range {datatype} {value}", _one(datatype, [value]), ["json", "typed"])
    for datatype, value in (("INT32", 2**31), ("UINT32", -1), ("INT64", 2**63), ("UINT64", 2**64)):
        yield from through(f"bad range {datatype} {value}", _one(datatype, [value]), ["json"])
    for datatype, element in (
        ("INT32", 1.5),
        ("INT32", "1"),
        ("FP32", None),
        ("FP32", True),
        ("BOOL", 1),
        ("BYTES", 1),
    ):
        yield from through(f"bad element {datatype} {element!r}", _one(datatype, [element]), ["json"])


def _http_bodies() -> Iterator[Case]:
    def case(name: str, body: Any, headers: dict[str, str] | None = None, model: str = "vector") -> Case:
        return f"{name} [http]", partial(doors.post, model=model, body=body, headers=headers)

    raw, whole = encode("FP32", FOUR.values), {HEADER_LENGTH: "0"}
    for model in ("vector", "scores", "completed", "text"):
        yield case(f"raw body to {model}", raw[:3] if model == "text" else raw, whole, model)
    yield case("bad raw body length", raw[:-1], whole)
    yield case("bad raw body for two inputs", raw, whole, "trio")

    bare = {"name": "X", "datatype": "FP32", "shape": [4]}
    x = bare | {"data": [1, 2, 3e2, -4]}
    yield case("unknown keys", {"model_name": "m", "other": [{"a": None}], "inputs": [x | {"other": 1}]})
    yield case("data before shape", {"inputs": [dict(reversed(x.items()))], "outputs": []})
    for accepted in ("gzip;q=0.2, deflate;q=0.8", "br", "identity"):
        yield case(f"accepts {accepted}", {"inputs": [x]}, {"Accept-Encoding": accepted})
    for encoding in ("gzip", "br"):
        yield case(f"bad encoding {encoding}", {"inputs": [x]}, {"Content-Encoding": encoding})
    bodies = {"empty": b"", "cut": b'{"inputs":[', "array": [], "no inputs": {}, "id": {"id": 1, "inputs": [x]}}
    bodies |= {f"no {key}": {"inputs": [{k: v for k, v in x.items() if k != key}]} for key in x}
    bodies |= {"parameter": {"inputs": [x], "parameters": {"p": [1]}}, "shape": {"inputs": [x | {"shape": "4"}]}}
    for name, body in bodies.items():
        yield case(f"bad JSON {name}", body)
    header = b'{"inputs":[{"name":"X","datatype":"FP32","shape":[4],"parameters":{"binary_data_size":16}}]}'
    for name, tail in (("short", raw[:-4]), ("long", raw + raw)):
        yield case(f"bad binary tail {name}", header + tail, {HEADER_LENGTH: str(len(header))})
    for length in ("9999", "-1", "x"):
        yield case(f"bad header length {length}", header + raw, {HEADER_LENGTH: length})


def _grpc_messages() -> Iterator[Case]:
    wrong_field, both = (doors.grpc_request(_one("FP32", [1.0]), typed=True) for _ in range(2))
    wrong_field.inputs[0].name = wrong_field.inputs[0].datatype = "FP64"
    both.raw_input_contents.append(bytes(4))
    missing, extra, prefix = (doors.grpc_request(_one("BYTES", [b"word"])) for _ in range(3))
    missing.raw_input_contents.pop()
    extra.raw_input_contents.append(b"")
    prefix.raw_input_contents[0] = b"\0\0\0\4word"
    requests = {"field": wrong_field, "and raw": both, "missing": missing, "extra": extra, "prefix": prefix}
    for name, request in requests.items():
        yield f"bad contents {name} [grpc]", partial(doors.infer, request=request)


def _streams() -> Iterator[Case]:
    for flag, count, end in itertools.product((False, True), (0, 3), range(4)):
        call = Call("repeat", [Tensor("X", "INT32", [2], [count, end])], id="a")
        call.parameters = {"triton_enable_empty_final_response": flag}
        yield f"decoupled {count} end {end} flag {flag}", partial(doors.stream, calls=[call, replace(call, id="b")])
    good = Call("scores", [FOUR], parameters={"triton_enable_empty_final_response": True})
    yield from through("final flag on an ordinary model", good, ["raw", "stream"])
    calls = [replace(good, id="a"), replace(good, id="b", model="absent"), replace(good, id="c")]
    yield "stream outlives an error", partial(doors.stream, calls=calls)
    yield "stream of nothing", partial(doors.stream, calls=[])
    yield (
        "bad stream with triton_grpc_error",
        partial(doors.stream, calls=calls[1:2], metadata=[("triton_grpc_error", "true")]),
    )


def _regions() -> Iterator[Case]:
    def send(server: Server, door: str, call: Call) -> Answer:
        with doors.region(server, bytes(64)):
            return DOORS[door](server, call)

    places = {"unknown": place(0, 16, "absent"), "past the end": place(56, 16), "small": place(0, 12)}
    places |= {"negative": place(-4, 16), "without size": {"shared_memory_region": "r"}}
    for (name, where), door in itertools.product(places.items(), ("json", "raw")):
        yield (
            f"bad input region {name} [{door}]",
            partial(send, door=door, call=Call("vector", [FOUR], shared={"X": where})),
        )
        yield (
            f"bad output region {name} [{door}]",
            partial(send, door=door, call=Call("vector", [FOUR], [("X_OUT", where)])),
        )
