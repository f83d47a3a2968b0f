"""Ensembles through the doors."""

import numpy as np
from servers import eventually
from wire import DOORS, grpc_request, refused, tensor

VECTOR = "data_type: TYPE_UINT8 dims: -1"


def add_chain(server, name, *steps, output="next", settings=""):
    """Each step's output is the next one's "x"."""
    names = ["x", *(f"t{i}" for i in range(len(steps) - 1)), "next"]
    config = f'platform: "ensemble" input {{ name: "x" {VECTOR} }} output {{ name: "next" {VECTOR} }}'
    config += settings + " ensemble_scheduling {"
    for step, source, target in zip(steps, names, names[1:], strict=False):
        config += f'step {{ model_name: "{step}" input_map {{ key: "x" value: "{source}" }}'
        config += f'output_map {{ key: "{output}" value: "{target}" }} }}'
    directory = server.directory / "models" / name
    directory.mkdir()
    (directory / "config.pbtxt").write_text(config + "}")


def states(server):
    return {model["name"]: model.get("state") for model in server.get("/v2/repository/index", {})}


def test_an_ensemble_loads_and_unloads_its_steps(server, pool, gate, region):
    for step in ("first", "second"):
        server.add(step)
    add_chain(server, "both", "first", "second")
    server.get("/v2/repository/models/both/load", b"")
    x = np.zeros(2000, np.uint8)
    for door in DOORS:
        assert set(server.call(door, "both", x)["next"]) == {2}
    body = {"inputs": [region.input("x", x)], "outputs": [region.output("next", x.size, 4096)]}
    server.get("/v2/models/both/infer", body)
    assert set(region.read(x.size, 4096)) == {2} and set(region.read(x.size)) == {0}

    held = pool.submit(server.call, "grpc-raw", "both", x, gate=gate)
    gate.wait("reached")
    server.get("/v2/repository/models/both/unload", {"parameters": {"unload_dependents": True}})
    assert states(server)["second"] == "READY", "the call in flight needs it"
    gate.open()
    assert set(held.result(30)["next"]) == {2}
    eventually(lambda: states(server)["first"] == states(server)["second"] == "UNAVAILABLE")


def test_an_ensemble_names_a_steps_version_that_has_gone(server):
    server.add("moves")
    add_chain(server, "pinned", "moves")
    file = server.directory / "models/pinned/config.pbtxt"
    file.write_text(file.read_text().replace("model_name:", "model_version: 1 model_name:"))
    server.get("/v2/repository/models/pinned/load", b"")
    server.add("moves", version=2)
    server.get("/v2/repository/models/moves/load", b"")
    with refused("UNAVAILABLE", 'version 1 of model "moves"'):
        server.call("grpc-raw", "pinned", np.uint8([1]))
    server.get("/v2/repository/models/pinned/unload", b"")


def test_steps_have_statistics(server):
    """perf_analyzer finds the version of each step by them."""
    server.add("twice")
    add_chain(server, "around", "twice", "twice")
    server.get("/v2/repository/models/around/load", b"")
    for calls in (1, 2, 3):
        server.call("grpc-raw", "around", np.uint8([1]))
        server.call("grpc-raw", "twice", np.uint8([1]))
        eventually(lambda n=calls: server.metric("nv_inference_request_success", model="twice") == [3 * n])
    times = server.get("/v2/models/twice/stats")["model_stats"][0]["inference_stats"]
    assert times["queue"]["count"] == times["compute_infer"]["count"] == 9 and times["fail"]["count"] == 0
    assert server.metric("nv_inference_request_success", model="around") == [3]


def test_an_ensembles_config_is_reported_as_by_triton(server):
    add_chain(server, "reported", "vector", settings='runtime: "model.py" batch_output { target_name: "next" }')
    file = server.directory / "models/reported/config.pbtxt"
    file.write_text(file.read_text().replace("model_name:", 'model_namespace: "other" model_name:'))
    server.get("/v2/repository/models/reported/load", b"")
    config = server.get("/v2/models/reported/config")
    assert config["model_transaction_policy"] == {"decoupled": False} and "optimization" not in config
    assert config["ensemble_scheduling"]["step"][0]["model_namespace"] == ""


def test_an_ensemble_inherits_its_steps_labels(server):
    def add(name, step, more=""):
        scores = "data_type: TYPE_FP32 dims: 3"
        config = f'platform: "ensemble" max_batch_size: 4 input {{ name: "x" {scores} }}'
        config += f'output {{ name: "y" {scores} {more} }} ensemble_scheduling {{ step {{ model_name: "{step}"'
        config += 'input_map { key: "x" value: "x" } output_map { key: "y" value: "y" } } }'
        directory = server.directory / "models" / name
        directory.mkdir()
        (directory / "config.pbtxt").write_text(config)
        (directory / "own.txt").write_text("one\ntwo\nthree\n")
        server.get(f"/v2/repository/models/{name}/load", b"")

    add("heir", "scores")
    add("heirs_heir", "heir")
    add("renamed", "heir", 'label_filename: "own.txt"')
    add("renameds_heir", "renamed")
    top = [{"name": "y", "parameters": {"classification": 1}}]
    for model, label in {"heir": b"bee", "heirs_heir": b"bee", "renamed": b"two", "renameds_heir": b"two"}.items():
        for door in DOORS:
            assert server.call(door, model, np.float32([[1, 2, 0]]), top)["y"].tolist() == [[b"2.000000:1:" + label]]


def test_the_last_response_keeps_its_final_flag(server):
    add_chain(server, "counting", "count", "vector", output="same")
    server.get("/v2/repository/models/counting/load", b"")
    for flag_last in (True, False):
        request = grpc_request("counting", [tensor("x", np.uint8([7, 8, 9]))], (), {"flag_last": flag_last})
        replies = [reply.infer_response for reply in server.rpc.ModelStreamInfer(iter([request]))]
        got = [
            (reply.raw_output_contents[0][0], reply.parameters["triton_final_response"].bool_param) for reply in replies
        ]
        assert got == [(7, False), (8, False), (9, flag_last)]


def test_a_folder_whose_name_is_not_utf8_spoils_no_listing(serve, connect):
    server = serve([], "--model-control-mode", "explicit")
    server.add("caf\udce9")
    with refused(None, "is not UTF-8"):
        connect("grpc", server).load_model("caf\ufffd")
    index = connect("grpc", server).json("get_model_repository_index")["models"]
    assert [(model["name"], model["state"]) for model in index] == [("caf\ufffd", "UNAVAILABLE")]
    assert server.families()


def test_a_long_reason_for_a_failed_load_reaches_a_grpc_client(server, connect):
    server.add("wordy", source="raise ValueError('why ' * 5000)")
    with refused(None, "failed to load", "why why"):
        connect("grpc", server).load_model("wordy")
