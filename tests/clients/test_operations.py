"""Restricted calls, the log, latency metrics, and stopping."""

import contextlib
import http.client
import json
import re
import subprocess

import grpc
import numpy as np
import pytest
from servers import CONFIGS, VECTORS, eventually
from tritonclient.grpc import service_pb2, service_pb2_grpc
from wire import DOORS, RAW_DOORS, Refused, fetch, grpc_request, refused, tensor

ONE = np.uint8([1])
EXPLICIT = ("--model-control-mode=explicit", "--load-model=*")
# For each group, the paths that take GET, those that take POST, and the methods.
GROUPS = {
    "health": ("health/live health/ready models/m/ready", "", "ServerLive ServerReady ModelReady"),
    "metadata": ("models/m models/m/versions/1", "", "ServerMetadata ModelMetadata"),
    "inference": ("", "models/m/infer models/m/versions/1/generate models/m/generate_stream", "ModelInfer"),
    "shared-memory": (
        "systemsharedmemory/status",
        "systemsharedmemory/region/r/register systemsharedmemory/unregister",
        "SystemSharedMemoryStatus SystemSharedMemoryRegister SystemSharedMemoryUnregister CudaSharedMemoryStatus",
    ),
    "model-config": ("models/m/config", "", "ModelConfig"),
    "model-repository": (
        "",
        "repository/index repository/models/m/load repository/models/m/unload",
        "RepositoryIndex RepositoryModelLoad RepositoryModelUnload",
    ),
    "statistics": ("models/stats models/m/stats", "", "ModelStatistics"),
    "trace": ("trace/setting", "models/m/trace/setting", "TraceSetting"),
    "logging": ("logging", "logging", "LogSettings"),
}


def test_each_group_needs_its_own_secret(serve, tmp_path):
    flags = []
    for group in GROUPS:
        (tmp_path / group).write_text(f"for={group}\n")
        flags += [f"--http-restricted-api={group}:Key=for={group}"]
        flags += [f"--grpc-restricted-protocol-file={group}:Key={tmp_path / group}"]
    server = serve([], *flags)

    def over_http(path, body, secret):
        try:
            fetch(server.http, f"/v2/{path}", body, {"key": secret} if secret else {})
        except Refused as error:
            return error.args != (403, "This API is restricted, expecting header 'Key'")
        return True

    def over_grpc(method, secret):
        call = server.channel.unary_unary(f"/inference.GRPCInferenceService/{method}")
        try:
            call(b"", metadata=[("triton-grpc-protocol-key", secret)] if secret else [])
        except grpc.RpcError as error:
            return not (error.code().name == "UNAVAILABLE" and "'triton-grpc-protocol-key'" in error.details())
        return True

    for group, (gets, posts, methods) in GROUPS.items():
        for secret in [None, f"for={group[:-1]}", *(f"for={other}" for other in GROUPS)]:
            admitted = [over_http(path, None, secret) for path in gets.split()]
            admitted += [over_http(path, b"", secret) for path in posts.split()]
            admitted += [over_grpc(method, secret) for method in methods.split()]
            assert set(admitted) == {secret == f"for={group}"}, (group, secret)
    with refused("UNAVAILABLE", "restricted"):
        list(server.rpc.ModelStreamInfer(iter([])))
    assert "for=" not in server.log()


@pytest.mark.parametrize(
    "flag, cause",
    [
        ("--http-restricted-api=nothing:key=hush", '"nothing"'),
        ("--http-restricted-api=health,health:key=hush", "twice"),
        ("--grpc-restricted-protocol=health=hush", "KEY=VALUE"),
        ("--grpc-restricted-protocol-file=health:key=/dev/null", "empty"),
        ("--http-server-key=key", "--http-use-ssl"),
        ("--log-format=xml", "json"),
        ("--trace-config=level=TENSORS", "TIMESTAMPS"),
        ("--trace-config=opentelemetry,url=nowhere", "URL"),
        ("--metrics-config=summary_quantiles=2:0.1", "QUANTILE:ERROR"),
    ],
)
def test_a_bad_flag_is_named_and_no_secret_is(build, flag, cause):
    done = subprocess.run([*build("cmd/tensorduct", ""), "serve", flag], capture_output=True, text=True, timeout=60)
    assert done.returncode == 1 and cause in done.stderr and "hush" not in done.stderr


def test_the_error_that_ends_a_daemon_is_a_record(build, tmp_path):
    command = [*build("cmd/tensorduct", ""), "serve", "--log-format=json", "--model-control-mode=pol"]
    printed = subprocess.run(command, capture_output=True, text=True, timeout=60)
    filed = subprocess.run([*command, f"--log-file={tmp_path}/log"], capture_output=True, text=True, timeout=60)
    for record in map(json.loads, [printed.stderr, (tmp_path / "log").read_text()]):
        assert record["level"] == "ERROR" and '"pol"' in record["reason"]
    assert printed.returncode == filed.returncode == 1 and '"pol"' in filed.stderr


TALKER = r"""
import threading, triton_python_backend_utils as pb
FORGED = '\n2026/01/01 00:00:00 ERROR forged\r{"msg": "forged"}\u2028\x1b[2J'
class TritonPythonModel:
    def execute(self, requests):
        pb.Logger.log_warn("warned" + FORGED)
        pb.Logger.log_verbose("whispered")
        print("printed" + FORGED, flush=True)
        print('\x1e{"level": "ERROR", "text": "marked"}', flush=True)
        thread = threading.Thread(target=lambda: {}["in a thread"])
        thread.start()
        thread.join()
        raise ValueError("raised" + FORGED)
"""


@pytest.fixture(scope="module")
def talkative(serve):
    flags = ["--metrics-config=summary_latencies=true", "--metrics-config=histogram_latencies=true"]
    flags += ["--metrics-config=summary_quantiles=0.5:0.05,0.75:0.01", "--metrics-config=counter_latencies=false"]
    server = serve(["vector", "count"], *EXPLICIT, *flags, "--log-verbose=1")
    server.add("talker", VECTORS, TALKER)
    server.get("/v2/repository/models/talker/load", b"")
    return server


def talk(server, **settings):
    """Returns the lines that one failed call adds to the log."""
    server.get("/v2/logging", settings)
    start = len(server.log())
    with refused("INTERNAL"):
        server.rpc.ModelInfer(grpc_request("talker", [tensor("x", ONE)], id="seven"))
    eventually(lambda: all(text in server.log()[start:] for text in ("execute failed", "request failed")))
    return server.log()[start:].splitlines()


def test_a_json_log_has_whole_records(talkative):
    records = [json.loads(line) for line in talk(talkative, log_format="json", log_verbose_level=1)]
    (failure,) = (record for record in records if "instance" not in record)
    assert (failure["msg"], failure["model"], failure["request_id"]) == ("request failed", "talker", "seven")
    assert failure["reason"] == "ValueError: raised"
    for level, pattern in [
        ("WARN", "warned\n2026.*"),
        ("DEBUG", "whispered"),
        ("INFO", "printed"),
        ("INFO", ".*marked.*"),
        ("ERROR", "Traceback.*KeyError: 'in a thread'"),
        ("ERROR", "execute failed: Traceback.*ValueError: raised.*"),
    ]:
        (record,) = (record for record in records if re.fullmatch(pattern, record["msg"], re.DOTALL))
        assert (record["level"], record["instance"]) == (level, "talker_0_0") and record["time"].endswith("Z")


CHORUS = """
import threading, triton_python_backend_utils as pb
def sing(letter):
    for _ in range(20):
        pb.Logger.log_warn(letter * 16000)
class TritonPythonModel:
    def initialize(self, args):
        threads = [threading.Thread(target=sing, args=letter) for letter in "éè"]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        pb.Logger.log_warn("sung")
    def execute(self, requests):
        pass
"""


def test_long_records_from_two_threads_stay_whole(talkative):
    talkative.get("/v2/logging", {"log_format": "default"})
    talkative.add("chorus", VECTORS, CHORUS)
    talkative.get("/v2/repository/models/chorus/load", b"")
    eventually(lambda: "sung" in talkative.log())
    texts = re.findall(r"WARN \[chorus_0_0\] (é+|è+)\n", talkative.log())
    assert [len(text) for text in texts] == [16000] * 40


@pytest.mark.parametrize("form, time", [("default", r"\d{4}/\S+ \S+"), ("ISO8601", r"\d{4}-\S+Z")])
def test_a_models_text_cannot_pass_for_a_record(talkative, form, time):
    lines = talk(talkative, log_format=form, log_verbose_level=0)
    for line in lines:
        assert re.match(rf"\t|{time} (INFO|WARN|ERROR) (\[talker_0_0\] |request failed )", line) and "\x1b" not in line
    assert not any("whispered" in line for line in lines)


def test_each_of_a_models_plain_lines_begins_with_its_instance(talkative):
    lines = talk(talkative, log_format="plain", log_verbose_level=0)
    assert {"[talker_0_0] WARNING warned", "[talker_0_0] printed"} <= set(lines)
    for line in lines:
        assert re.match(r"\t|\[talker_0_0\] |\S+ \S+ \w+ request failed ", line) and "\x1b" not in line


@pytest.mark.parametrize("flavour", ["http", "grpc"])
def test_log_settings_and_the_callers_of_loads(talkative, connect, flavour):
    client = connect(flavour, talkative)
    client.update_log_settings({"log_format": "default", "log_info": False})
    start = len(talkative.log())
    client.load_model("vector")
    assert talkative.get("/v2/logging")["log_info"] is False and "INFO" not in talkative.log()[start:]
    with refused("INVALID_ARGUMENT", "xml"):
        client.update_log_settings({"log_info": True, "log_format": "xml"})
    with refused("UNIMPLEMENTED", "--log-file"):
        client.update_log_settings({"log_file": "other"})
    assert talkative.get("/v2/logging")["log_info"] is False
    client.update_log_settings({"log_info": True})
    client.unload_model("vector")
    client.load_model("vector")
    for action in ("unload", "load"):
        assert re.search(rf"INFO {action} requested model=vector caller=127.0.0.1:\d+", talkative.log()[start:])


def test_latency_metrics_and_each_instances_use(talkative):
    family = "nv_inference_first_response_histogram_ms"
    control = f'metric_identifier {{ family: "{family}" }} histogram_options {{ buckets: [600000, 0] }}'
    talkative.add("timed", CONFIGS["vector"] + f"model_metrics {{ metric_control {{ {control} }} }}")
    talkative.get("/v2/repository/models/timed/load", b"")
    (pid,) = {str(talkative.call(door, "timed", ONE)["pid"].item()) for door in DOORS}
    with refused("INTERNAL"):
        talkative.call("grpc-raw", "timed", ONE, fail=True)
    assert talkative.metric(f"{family}_bucket", model="timed") == [0, 4, 4]
    sums = []
    for stage in ("request", "queue", "compute_input", "compute_infer", "compute_output"):
        name = f"nv_inference_{stage}_summary_us"
        assert talkative.metric(f"{name}_count", model="timed") == [4]
        assert len(talkative.metric(name, model="timed")) == 2
        sums += talkative.metric(f"{name}_sum", model="timed")
    assert sums[0] == pytest.approx(sum(sums[1:])) and min(sums) > 0
    assert not talkative.metric("nv_inference_request_duration_us")
    cpu, resident, private = (
        talkative.metric(f"tensorduct_instance_{name}", model="timed", pid=pid)[0]
        for name in ("cpu_seconds", "resident_bytes", "private_bytes")
    )
    assert cpu > 0 and resident > private > 1 << 20


def test_a_stream_that_its_client_leaves_is_no_success(talkative):
    talkative.get("/v2/logging", {"log_format": "default", "log_verbose_level": 1})
    with contextlib.closing(http.client.HTTPConnection(talkative.http)) as connection:
        body = json.dumps({"x": [1] * 100, "width": 1 << 20, "id": "left"})
        connection.request("POST", "/v2/models/count/generate_stream", body)
        with connection.getresponse() as response:
            assert response.read(6) == b"data: "
    eventually(lambda: "request failed model=count version=1 request_id=left code=Canceled" in talkative.log())
    assert not talkative.metric("nv_inference_request_summary_us_count", model="count")


def test_a_request_that_its_instance_dies_under_is_logged(talkative):
    talkative.get("/v2/logging", {"log_format": "default", "log_verbose_level": 0})
    with refused("UNAVAILABLE"):
        talkative.rpc.ModelInfer(grpc_request("vector", [tensor("x", ONE)], (), {"die": True}, id="fatal"))
    assert re.search("ERROR request failed model=vector version=1 request_id=fatal .*code 3", talkative.log())


def is_ready(server):
    """Asks on new connections, and holds the doors to one answer or the other."""
    with grpc.insecure_channel(server.grpc, [("grpc.use_local_subchannel_pool", 1)]) as channel:
        ready = service_pb2_grpc.GRPCInferenceServiceStub(channel).ServerReady(service_pb2.ServerReadyRequest()).ready
    if not ready:
        with refused("INVALID_ARGUMENT", "stopping"):
            server.get("/v2/health/ready")
    return ready


def test_during_the_notice_clients_are_sent_away_and_still_served(serve):
    server = serve(["vector"], "--exit-notice-secs=600")
    server.cleanup.callback(server.daemon.kill)
    states = []
    server.channel.subscribe(states.append, try_to_connect=True)
    eventually(lambda: grpc.ChannelConnectivity.READY in states)
    with contextlib.closing(http.client.HTTPConnection(server.http)) as kept:

        def closes():
            kept.request("GET", "/v2/health/live")
            response = kept.getresponse()
            return json.loads(response.read())["live"] and response.will_close

        assert not closes()
        server.daemon.terminate()
        eventually(lambda: not is_ready(server))
        eventually(closes)
    eventually(lambda: states[-1] == grpc.ChannelConnectivity.IDLE)
    assert [server.call(door, "vector", ONE)["next"] for door in DOORS] == [2] * len(DOORS)
    # A client that has come back is sent away again.
    eventually(lambda: states.count(grpc.ChannelConnectivity.READY) > 1 and states[-1] == grpc.ChannelConnectivity.IDLE)


def test_liveness_and_metrics_answer_while_calls_drain(serve, pool, gate):
    server = serve(["vector"], "--exit-timeout-secs=600")
    calls = [pool.submit(server.call, door, "vector", ONE, gate=gate) for door in RAW_DOORS]
    eventually(lambda: server.in_flight() == 2)
    server.daemon.terminate()
    eventually(lambda: not is_ready(server))

    def is_refused():
        with pytest.raises(Refused) as caught:
            server.call("http-binary", "absent", ONE)
        return caught.value.args == (503, "the daemon is stopping")

    eventually(is_refused)
    with refused("UNAVAILABLE", "stopping"):
        server.call("grpc-raw", "vector", ONE)
    assert server.get("/v2/health/live")["live"]
    assert server.metric("tensorduct_calls_in_flight", role="backend") == [2]
    gate.open()
    assert [call.result()["next"] for call in calls] == [2, 2]
    assert server.daemon.wait(60) == 0


LATE_CALLER = """
import json, os, time, triton_python_backend_utils as pb
class TritonPythonModel:
    def execute(self, requests):
        (request,) = requests
        while not os.path.exists(json.loads(request.parameters())["gate"]):
            time.sleep(0.002)
        return [pb.InferenceRequest("", 0, request.inputs(), ["next"], "vector").exec()]
"""


def test_a_call_in_flight_may_make_its_first_call_of_another_model_during_the_drain(serve, pool, gate):
    server = serve(["vector"], *EXPLICIT, "--exit-timeout-secs=600")
    server.add("caller", VECTORS, LATE_CALLER)
    server.get("/v2/repository/models/caller/load", b"")
    call = pool.submit(server.call, "grpc-raw", "caller", ONE, gate=gate)
    eventually(lambda: server.in_flight() == 1)
    server.drain("vector")
    gate.open()
    assert call.result()["next"] == 2
    assert server.daemon.wait(60) == 0
