"""Loading, reloading and unloading."""

import json
import os
import threading

import numpy as np
import pytest
from servers import CONFIGS, MODEL, eventually, setting
from wire import DOORS, RAW_DOORS, refused

ZERO = np.uint8([0])


@pytest.fixture(params=["http", "grpc"])
def client(request, connect, server):
    return connect(request.param, server)


@pytest.fixture
def name(request, server):
    """A model of the test's own, not yet loaded."""
    name = request.node.name.replace("[", "_").rstrip("]")
    server.add(name)
    yield name
    server.get(f"/v2/repository/models/{name}/unload", b"")


def load(server, name):
    server.get(f"/v2/repository/models/{name}/load", b"")


def step_of(server, name):
    return server.call("grpc-raw", name, ZERO)["next"].item()


def test_load_and_unload(server, client, name):
    def states():
        index = client.json("get_model_repository_index")
        return {model["name"]: model.get("state") for model in (index["models"] if client.is_grpc else index)}

    assert states()[name] != "READY" and states()["vector"] == states()["lab"] == "READY"
    client.load_model(name)
    assert states()[name] == "READY" and client.is_model_ready(name)
    pid = server.call("http-json", name, ZERO)["pid"].item()
    client.unload_model(name)
    eventually(lambda: states()[name] == "UNAVAILABLE" and not os.path.exists(f"/proc/{pid}"))
    assert not client.is_model_ready(name) and client.is_server_ready()
    assert name not in [model["name"] for model in server.get("/v2/repository/index", {"ready": True})]
    with refused(None, name):
        step_of(server, name)
    with refused(None, "absent"):
        client.load_model("absent")


BY_LOCATION = """import importlib.util as u, os
spec = u.spec_from_file_location("helper", os.path.realpath(__file__ + "/../helper.py"))
spec.loader.exec_module(helper := u.module_from_spec(spec))"""


@pytest.mark.parametrize("way", ["import helper", BY_LOCATION], ids=["name", "location"])
def test_a_reload_sees_edits_that_keep_the_size_and_the_time(server, name, way):
    for own, imported in (1, 10), (2, 10), (2, 20):
        server.add(name, source=MODEL.replace("STEP = 1", f"{way}\nSTEP = {own} + helper.MORE"))
        (version := server.directory / "models" / name / "1").joinpath("helper.py").write_text(f"MORE = {imported}")
        for file in version.glob("*.py"):
            os.utime(file, (1e9, 1e9))
        load(server, name)
        assert step_of(server, name) == own + imported
    assert list(version.glob("__pycache__/helper*")) or os.environ.get("PYTHONDONTWRITEBYTECODE")


def test_reloads_lose_no_call(server, pool, name):
    load(server, name)
    done, latest = threading.Event(), {}

    def call(door):
        while not done.wait(0 if door in RAW_DOORS else 0.005):
            latest[door] = server.call(door, name, np.zeros(2000, np.uint8), ["next"])["next"][-1]

    callers = [pool.submit(call, door) for door in DOORS]
    wider = CONFIGS["vector"] + 'input { name: "extra" data_type: TYPE_FP32 dims: 1 optional: true }\n'
    try:
        for step, config, source in [
            (2, CONFIGS["vector"], MODEL.replace("STEP = 1", "STEP = 2")),
            (3, CONFIGS["vector"] + setting("step", 3), MODEL),
            (4, wider + setting("step", 4) + "instance_group { count: 2 kind: KIND_CPU }", MODEL),
        ]:
            server.add(name, config, source)
            load(server, name)
            assert step_of(server, name) == step
            eventually(lambda step=step: [*latest.values()] == [step] * 4 or any(c.done() for c in callers))
    finally:
        done.set()
    assert [caller.exception() for caller in callers] == [None] * 4
    assert [item["name"] for item in server.get(f"/v2/models/{name}")["inputs"]] == ["x", "extra"]


@pytest.mark.parametrize("verb", ["load", "unload"])
def test_calls_in_flight_finish_on_the_old_model(server, pool, gate, name, verb):
    load(server, name)
    calls = [pool.submit(server.call, door, name, ZERO, gate=gate) for door in RAW_DOORS]
    gate.wait("reached")
    eventually(lambda: server.in_flight() == 2)
    server.add(name, CONFIGS["vector"] + setting("step", 2))
    change = pool.submit(server.get, f"/v2/repository/models/{name}/{verb}", b"")
    if verb == "load":
        eventually(lambda: server.metric("tensorduct_links", model=name, role="stub")[1:] or change.done())
    else:
        eventually(lambda: name not in [model["name"] for model in server.get("/v2/repository/index", {"ready": True})])
    gate.open()
    assert [call.result()["next"].item() for call in calls] == [1, 1]
    change.result()


def test_a_failed_reload_keeps_the_old_model(server, client, name):
    client.load_model(name)
    for config, source, fragment in [
        (CONFIGS["vector"], "raise ValueError('broken on purpose')", "broken on purpose"),
        (CONFIGS["vector"] + "no_such_field: 1", MODEL, "no_such_field"),
    ]:
        server.add(name, config, source)
        with refused(None, fragment):
            client.load_model(name)
        assert client.is_model_ready(name) and client.is_server_ready() and step_of(server, name) == 1


def test_config_and_file_overrides(server, client, name):
    config = server.get("/v2/models/vector/config") | {"name": name}
    stepping = config | {"parameters": config["parameters"] | {"step": {"string_value": "5"}}}
    client.load_model(name, config=json.dumps(stepping))
    assert step_of(server, name) == 5
    source = MODEL.replace("STEP = 1", "STEP = 6").encode()
    client.load_model(name, config=json.dumps(config), files={"file:3/model.py": source})
    assert step_of(server, name) == 6 and client.json("get_model_metadata", name)["versions"] == ["3"]
    assert not (server.directory / "models" / name / "3").exists()
    client.load_model(name)
    assert step_of(server, name) == 1


def test_an_override_stays_in_its_folder(server, client, name, tmp_path):
    config, target = json.dumps(server.get("/v2/models/vector/config") | {"name": name}), tmp_path / "escaped"
    for path in [f"1/{'../' * 20}{target}", str(target)]:
        with refused("INVALID_ARGUMENT"):
            client.load_model(name, config=config, files={f"file:{path}": b"text"})
    assert not target.exists()


def test_versions(server, connect, name):
    server.add(name, CONFIGS["vector"] + "version_policy { all {} }", MODEL.replace("STEP = 1", "STEP = 10"), 10)
    load(server, name)
    for client in (connect("http", server), connect("grpc", server)):
        results = [client.infer(name, [client.input("x", ZERO)], model_version=v) for v in ("", "1", "10")]
        assert [result.as_numpy("next").item() for result in results] == [10, 1, 10]


def test_nested_ensembles_take_their_steps_labels_afresh_at_each_load(server, client, name):
    server.add(name, CONFIGS["scores"])
    kind = "data_type: TYPE_FP32 dims: 3"
    tensors = f'max_batch_size: 4 input {{ name: "x" {kind} }} output {{ name: "y" {kind} }}'
    maps = 'input_map { key: "x" value: "x" } output_map { key: "y" value: "y" }'
    for ensemble, step in (f"{name}_inner", name), (f"{name}_outer", f"{name}_inner"):
        (server.directory / "models" / ensemble).mkdir()
        (server.directory / "models" / ensemble / "config.pbtxt").write_text(
            f'platform: "ensemble" {tensors} ensemble_scheduling {{ step {{ model_name: "{step}" {maps} }} }}'
        )
    inputs = [client.input("x", np.float32([[1, 2, 0]]))]
    outputs = [client.module.InferRequestedOutput("y", class_count=1)]
    for label in "bee", "bat":
        (server.directory / "models" / name / "labels.txt").write_text(f"ant\n{label}\ncat\n")
        client.load_model(f"{name}_outer")
        top = client.infer(f"{name}_outer", inputs, outputs=outputs).as_numpy("y").item()
        assert top == f"2.000000:1:{label}".encode()
    client.unload_model(f"{name}_outer", unload_dependents=True)
