"""Statistics and Prometheus metrics."""

import numpy as np
import pytest
from servers import CONFIGS, eventually
from wire import DOORS, LARGE, refused

ONE = np.uint8([1])


def test_counts(server, connect):
    server.add("counted", CONFIGS["scores"])
    server.get("/v2/repository/models/counted/load", b"")
    for door in DOORS:
        server.call(door, "counted", np.zeros((3, 3), np.float32))
    eventually(lambda: server.metric("nv_inference_request_success", model="counted", version="1") == [4])
    for flavour in ("http", "grpc"):
        (stats,) = connect(flavour, server).json("get_inference_statistics", "counted")["model_stats"]
        assert (stats["version"], int(stats["inference_count"]), int(stats["execution_count"])) == ("1", 12, 4)
        times = stats["inference_stats"]
        for stage in ("success", "queue", "compute_input", "compute_infer", "compute_output"):
            assert int(times[stage]["count"]) == 4
        assert int(times["success"]["ns"]) >= int(times["compute_infer"]["ns"]) > 0 < int(stats["last_inference"])
    everything = {stats["name"]: stats for stats in server.get("/v2/models/stats")["model_stats"]}
    assert everything["counted"]["inference_stats"]["cache_hit"] == {"count": 0, "ns": 0} and "lab" in everything
    for name, want in {"count": 12, "exec_count": 4, "pending_request_count": 0}.items():
        assert server.metric(f"nv_inference_{name}", model="counted", version="1") == [want]
    for stage in ("request", "queue", "compute_input", "compute_infer", "compute_output"):
        (micros,) = server.metric(f"nv_inference_{stage}_duration_us", model="counted", version="1")
        assert micros > 0 or stage not in ("request", "compute_infer")


def test_a_dynamic_batch_is_one_execution(server, pool):
    batching = "\ndynamic_batching { preferred_batch_size: 4 max_queue_delay_microseconds: 60000000 }"
    server.add("batched", CONFIGS["scores"] + batching)
    server.get("/v2/repository/models/batched/load", b"")
    rows = [np.full((1, 3), i, np.float32) for i in range(4)]
    calls = [pool.submit(server.call, door, "batched", x) for door, x in zip(DOORS[:3], rows, strict=False)]
    eventually(lambda: server.metric("nv_inference_pending_request_count", model="batched") == [3])
    calls.append(pool.submit(server.call, DOORS[3], "batched", rows[3]))
    assert [call.result()["y"].tolist() for call in calls] == [x.tolist() for x in rows]
    eventually(lambda: server.metric("nv_inference_count", model="batched") == [4])
    assert server.metric("nv_inference_exec_count", model="batched") == [1]


@pytest.mark.parametrize("door", DOORS)
def test_failures_are_counted(server, door):
    def failures():
        stats = server.get("/v2/models/vector/stats")["model_stats"][0]["inference_stats"]
        return stats["fail"]["count"], sum(server.metric("nv_inference_request_failure", model="vector"))

    before = failures()
    with refused("INTERNAL"):
        server.call(door, "vector", ONE, fail=True)
    eventually(lambda: failures() == (before[0] + 1, before[1] + 1))


def test_our_own_metrics(server, pool, gate):
    pid = str(server.call("grpc-raw", "gopher", ONE)["pid"].item())
    call = pool.submit(server.call, "http-binary", "gopher", np.zeros(LARGE, np.uint8), gate=gate)
    gate.wait("reached")
    stub, door = {"model": "gopher", "role": "stub", "pid": pid}, {"model": "gopher", "role": "backend"}
    assert server.metric("tensorduct_calls_in_flight", **stub) == server.metric("tensorduct_links", **stub) == [1]
    assert server.metric("tensorduct_borrowed_bytes", **stub)[0] >= LARGE
    assert (
        server.metric("tensorduct_memory_bytes", **door)[0]
        >= server.metric("tensorduct_lent_bytes", **door)[0]
        >= LARGE
    )
    assert server.metric("tensorduct_calls_total", **stub)[0] >= 1
    assert server.metric("tensorduct_ring_full_total", **stub) == [0]
    assert server.metric("tensorduct_copied_bytes_total", **door, pid=str(server.daemon.pid)) == [0]
    gate.open()
    assert call.result()["next"].all()


def test_a_restart_is_counted(server):
    server.add("mortal")
    server.get("/v2/repository/models/mortal/load", b"")
    with refused("UNAVAILABLE"):
        server.call("http-json", "mortal", ONE, die=True)
    eventually(lambda: server.metric("tensorduct_restarts_total", model="mortal", version="1") == [1])
    server.command("status", "--ready", "mortal", "--wait", "30s")
    assert server.call("grpc-raw", "mortal", ONE)["next"] == 2


def test_a_models_own_metrics(server):
    for size in (1, 5, 20, 7):
        server.call("grpc-raw", "metered", np.zeros(size, np.uint8))
    eventually(lambda: server.metric("lab_total", site="a") == [2033])  # each of two instances starts with 1,000
    eventually(lambda: server.metric("lab_sizes_count", site="a") == [4])
    assert server.metric("lab_sizes_bucket", site="a") == [1, 3, 4] and server.metric("lab_sizes_sum") == [33]
    eventually(lambda: server.metric("lab_level", site="a") == [7])
    families = [server.families()[name] for name in ("lab", "lab_level", "lab_sizes")]
    assert [(f.type, f.documentation) for f in families] == [
        (k, f"a {k.upper()}") for k in ("counter", "gauge", "histogram")
    ]
