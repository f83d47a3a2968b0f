"""The requests other than inference. They run in order, and some depend on earlier ones."""

import json
import re
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from typing import Any

from . import doors, models, wire
from .doors import DOORS, Call
from .inference_cases import FOUR, Case
from .servers import Server
from .tensors import Tensor
from .wire import Answer

SETTLE = 0.3  # seconds: Triton counts a call after it has replied


def cases() -> Iterator[Case]:
    for group in (_descriptions, _statistics, _registration, _repository):
        yield from group()


def _both(name: str, route: str, method: str, /, **fields: Any) -> Iterator[Case]:
    yield f"{name} [http]", partial(wire.http, route=route)
    yield f"{name} [grpc]", partial(wire.unary, method=method, **fields)


def descriptions_of(model: str, version: str, prefix: str) -> Iterator[Case]:
    path = model + (version and f"/versions/{version}")
    for name, suffix in (("ready", "/ready"), ("metadata", ""), ("config", "/config")):
        route = f"GET /v2/models/{path}{suffix}"
        yield from _both(f"{prefix}{name} of {path}", route, "Model" + name.title(), name=model, version=version)


def _descriptions() -> Iterator[Case]:
    def metadata(server: Server, protocol: str) -> Answer:
        answer = wire.http(server, "GET /v2") if protocol == "http" else wire.unary(server, "ServerMetadata")
        answer["body"]["extensions"] = dict.fromkeys(answer["body"]["extensions"], True)
        return answer

    yield from _both("health live", "GET /v2/health/live", "ServerLive")
    yield from _both("health ready", "GET /v2/health/ready", "ServerReady")
    for protocol in ("http", "grpc"):
        yield f"server metadata [{protocol}]", partial(metadata, protocol=protocol)
    known = [("", model, "") for model in models.CONFIGS] + [("", "describe", "2")]
    for bad, model, version in [*known, ("bad ", "absent", ""), ("bad ", "describe", "1")]:
        yield from descriptions_of(model, version, bad)
    yield from _both("bad statistics", "GET /v2/models/absent/stats", "ModelStatistics", name="absent")
    yield from _both("trace settings", "GET /v2/trace/setting", "TraceSetting")
    yield from _both("log settings", "GET /v2/logging", "LogSettings")
    yield from _both("CUDA unregister", "POST /v2/cudasharedmemory/unregister", "CudaSharedMemoryUnregister")
    for route in ("GET /v3", "GET /v2/models/echo/other", "GET /v2/models/echo/infer", "POST /v2/health/live"):
        yield f"bad route {route}", partial(wire.http, route=route)


def _counts(value: Any) -> Any:
    if isinstance(value, dict):
        return {k: int(v) > 0 if k in ("ns", "last_inference") else _counts(v) for k, v in value.items()}
    return [_counts(item) for item in value] if isinstance(value, list) else value


def statistics(server: Server, protocol: str, model: str) -> Answer:
    time.sleep(SETTLE)
    if protocol == "http":
        return dict(_counts(wire.http(server, f"GET /v2/models/{model}/stats")))
    return dict(_counts(wire.unary(server, "ModelStatistics", name=model)))


def _statistics() -> Iterator[Case]:
    def everything(server: Server) -> Answer:
        answer = wire.http(server, "GET /v2/models/stats")
        return answer | {"body": sorted(f"{m['name']}:{m['version']}" for m in answer["body"]["model_stats"])}

    def metrics(server: Server) -> Answer:
        with closing(HTTPConnection(server.address("metrics"), timeout=wire.TIMEOUT)) as connection:
            connection.request("GET", "/metrics")
            response = connection.getresponse()
            samples = re.findall(
                r'^(nv_inference_\w+)\{(.*"(?:counted|fail|repeat)".*)\} (\S+)', response.read().decode(), re.M
            )
        values = {
            f"{name}{{{','.join(sorted(labels.split(',')))}}}": "a time" if name.endswith("_us") else float(value)
            for name, labels, value in samples
        }
        return {"status": response.status, "samples": values}

    yield "statistics before any call [http]", partial(statistics, protocol="http", model="counted")
    for rows, door in ((1, "json"), (3, "raw"), (3, "stream")):
        call = Call("counted", [Tensor("X", "FP32", [rows, 4], FOUR.values * rows)])
        yield f"counted call [{door}]", partial(DOORS[door], call=call)  # type: ignore[call-arg]
    for protocol in ("http", "grpc"):
        for model in ("counted", "fail"):
            yield f"statistics of {model} [{protocol}]", partial(statistics, protocol=protocol, model=model)
    yield "statistics of all models", everything
    yield "metrics", metrics


def _registration() -> Iterator[Case]:
    def act(server: Server, protocol: str, action: str, name: str, fields: dict[str, Any]) -> Answer:
        """Acts while "r" is registered, and then lists the regions."""
        with doors.region(server, bytes(8192)) as path, doors.shared_object(bytes(8192)) as other:
            fields = {"key": "/" + other.name} | fields if action == "register" else {}
            if protocol == "grpc":
                answer = wire.unary(server, "SystemSharedMemory" + action.title(), name=name, **fields)
            else:
                route = f"/v2/systemsharedmemory{name and '/region/' + name}/{action}"
                answer = wire.http(server, ("GET " if action == "status" else "POST ") + route, fields or b"")
            answer["regions"] = wire.unary(server, "SystemSharedMemoryStatus")["body"]
        return dict(json.loads(json.dumps(answer).replace(path.name, "KEY").replace(other.name, "OTHER")))

    actions: dict[str, tuple[str, str, dict[str, Any]]] = {
        "register": ("register", "s", {"offset": 4096, "byte_size": 100}),
        "register unaligned": ("register", "s", {"offset": 5, "byte_size": 100}),
        "bad register twice": ("register", "r", {"byte_size": 8}),
        "bad register past the end": ("register", "s", {"offset": 4096, "byte_size": 4097}),
        "bad register missing key": ("register", "s", {"key": "/conformance-absent", "byte_size": 8}),
        "status of all regions": ("status", "", {}),
        "status of a region": ("status", "r", {}),
        "bad status of a region": ("status", "s", {}),
        "unregister": ("unregister", "r", {}),
        "unregister unknown": ("unregister", "s", {}),
        "unregister all": ("unregister", "", {}),
    }
    for case, (action, name, fields) in actions.items():
        for protocol in ("http", "grpc"):
            yield f"{case} [{protocol}]", partial(act, protocol=protocol, action=action, name=name, fields=fields)


def _repository() -> Iterator[Case]:
    def index(server: Server, protocol: str, ready: bool) -> Answer:
        deadline = time.monotonic() + wire.TIMEOUT
        while True:  # Triton unloads after it has replied
            if protocol == "http":
                answer = wire.http(server, "POST /v2/repository/index", {"ready": True} if ready else b"")
            else:
                answer = wire.unary(server, "RepositoryIndex", ready=ready)
                answer["body"] = answer["body"]["models"]
            if "UNLOADING" not in str(answer) or time.monotonic() > deadline:
                break
            time.sleep(0.1)
        rows = {
            f"{row['name']}:{row.get('version', '')}": row | {"reason": bool(row.get("reason"))}
            for row in answer["body"]
        }
        return answer | {"body": rows}

    def control(server: Server, protocol: str, action: str, model: str, **parameters: str) -> Answer:
        if protocol == "http":
            return wire.http(server, f"POST /v2/repository/models/{model}/{action}", {"parameters": parameters})
        choices = {key: {"string_param": value} for key, value in parameters.items()}
        return wire.unary(server, "RepositoryModel" + action.title(), model_name=model, parameters=choices)

    config = {
        "backend": "python",
        "parameters": {"does": {"string_value": "echo"}},
        "instance_group": [{"kind": "KIND_CPU"}],
    }
    for protocol, door in (("http", "json"), ("grpc", "raw")):
        act, listing = partial(control, protocol=protocol), partial(index, protocol=protocol, ready=False)
        call = partial(DOORS[door], call=Call("late", [FOUR]))  # type: ignore[call-arg]
        steps: dict[str, Callable[[Server], Answer]] = {
            "index": listing,
            "bad call before load": call,
            "load": partial(act, action="load", model="late"),
            "call after load": call,
            "load again": partial(act, action="load", model="late"),
            "call after load again": call,
            "load with a config": partial(act, action="load", model="late", config=json.dumps(config)),
            "metadata after load with a config": partial(wire.http, route="GET /v2/models/late"),
            "bad load with a config": partial(act, action="load", model="late", config="{"),
            "unload": partial(act, action="unload", model="late"),
            "index after unload": listing,
            "index of ready models": partial(listing, ready=True),
            "bad call after unload": call,
            "bad ready after unload": partial(wire.http, route="GET /v2/models/late/ready"),
            "unload again": partial(act, action="unload", model="late"),
            "bad load of an unknown model": partial(act, action="load", model="absent"),
            "bad unload of an unknown model": partial(act, action="unload", model="absent"),
        }
        for name, step in steps.items():
            yield f"{name} [{protocol}]", step
    for protocol in ("http", "grpc"):
        yield (
            f"bad load of a broken model [{protocol}]",
            partial(control, protocol=protocol, action="load", model="broken"),
        )
    yield "index after a failed load", partial(index, protocol="http", ready=False)
