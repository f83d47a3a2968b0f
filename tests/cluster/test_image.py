"""The image of deploy/Dockerfile, started as Docker, KServe and ModelMesh start it."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc as triton
from containers import POD, Container, ask
from processes import eventually, fetch

CORES = len(os.sched_getaffinity(0))
ONE_CPU = {"cpu.max": "100000 100000"}


@pytest.fixture
def serve(cleanup, models, empty_dir):
    def start(*args, **options):
        container = Container(
            cleanup, args, volumes={"/models": (models, "ro"), "/tmp": (empty_dir(), "rw")}, **options
        )
        container.await_ok()
        return container

    return start


def add_sigmoid(directory):
    """Makes a model with no config from a sample that comes with the image's ONNX Runtime."""
    root = Path(os.environ["TENSORDUCT_TEST_IMAGES"]) / "tensorduct"
    (sample,) = root.glob("opt/python/lib/*/site-packages/onnxruntime/datasets/sigmoid.onnx")
    (directory / "1").mkdir(parents=True)
    shutil.copy(sample, directory / "1/model.onnx")


def check_sigmoid(client, name):
    x = np.linspace(-3, 3, 60, dtype=np.float32).reshape(3, 4, 5)
    y = client.infer(name, [triton.InferInput("x", x.shape, "FP32").set_data_from_numpy(x)]).as_numpy("y")
    np.testing.assert_allclose(y, 1 / (1 + np.exp(-x)), atol=1e-6)


@pytest.mark.parametrize("uid", [None, 1_000_730_000], ids=["default", "arbitrary"])
def test_any_user_serves_every_door_with_no_privileges(serve, uid):
    container = serve(uid=uid)
    assert ask("privileges") == {"uid": uid or 1000, "name": "tensorduct", "capabilities": 0, "read_only_root": True}
    with triton.InferenceServerClient(f"{POD}:8001") as client:
        assert client.is_model_ready("witness")
    assert 'nv_inference_request_success{model="witness",version="1"} 1' in fetch(f"{POD}:8002", "/metrics")[1]
    assert container.stop() == 0


def test_a_read_only_root_needs_no_volume(cleanup, models):
    container = Container(cleanup, volumes={"/models": (models, "ro")})
    container.await_ok()
    assert ask("edition") == 1
    assert container.stop() == 0


def test_a_flag_keeps_a_door_on_loopback(serve):
    serve("tritonserver", "--model-repository=/models", "--metrics-address=127.0.0.1")
    assert fetch("127.0.0.1:8002", "/metrics")[0] == 200
    assert fetch(f"{POD}:8002", "/metrics")[0] is None


def test_a_failed_start_is_the_containers_exit_code(cleanup, models):
    (models / "witness/1/model.py").write_text("raise ValueError")
    assert Container(cleanup, volumes={"/models": (models, "ro")}).process.wait() == 1


def test_kserves_arguments_for_triton(cleanup, models, empty_dir):
    add_sigmoid(models / "sigmoid")
    args = (
        "tritonserver --model-store=/mnt/models --grpc-port=9000 --http-port=8080 --allow-grpc=true --allow-http=true"
    )
    volumes = {"/mnt/models": (models, "ro"), "/tmp": (empty_dir(), "rw")}
    Container(cleanup, args.split(), uid=1000, volumes=volumes, cgroup=ONE_CPU).await_ok(8080)
    assert ask("edition", 8080) == 1
    with triton.InferenceServerClient(f"{POD}:9000") as client:
        check_sigmoid(client, "sigmoid")


def test_modelmeshs_arguments_and_its_adapters_calls(cleanup, empty_dir):
    script = """mkdir -p /models/_triton_models; chmod 777 /models/_triton_models
        exec tritonserver --model-repository=/models/_triton_models --model-control-mode=explicit \
        --strict-model-config=false --strict-readiness=false --allow-http=true --allow-sagemaker=false"""
    shared = empty_dir()
    volumes = {"/models": (shared, "rw"), "/tmp": (empty_dir(), "rw")}
    container = Container(cleanup, ["/bin/sh", "-c", script], volumes=volumes)
    container.await_ok()
    container.run("curl", "--fail", "--silent", "http://localhost:8000/v2/health/live")
    with triton.InferenceServerClient("127.0.0.1:8001") as client:
        assert client.is_server_ready() and not client.get_model_repository_index().models
        assert client.get_server_metadata().version
        name = "sigmoid__isvc-0a1b2c"
        add_sigmoid(shared / "pulled")
        (shared / "_triton_models" / name / "1").mkdir(parents=True)
        (shared / "_triton_models" / name / "1/model.onnx").symlink_to("/models/pulled/1/model.onnx")
        client.load_model(name)
        check_sigmoid(client, name)
        client.unload_model(name)
        client.unload_model("unknown")
        assert not client.is_model_ready(name)
    assert container.stop() == 0


@pytest.mark.parametrize(
    "cgroup, env, threads",
    [
        (ONE_CPU, {}, 1),
        ({"cpu.max": "25000 100000"}, {}, 1),
        ({"cpu.max": "150000 100000"}, {}, 2),
        ({"cpu.max": "max 100000"}, {}, CORES),
        ({"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"}, {}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, {}, CORES),
        (ONE_CPU, {"OMP_NUM_THREADS": "2"}, 2),
    ],
    ids=["one", "quarter", "one-and-a-half", "unlimited", "v1-one", "v1-unlimited", "chosen"],
)
def test_numpys_threads_follow_the_cpu_limit(serve, cgroup, env, threads):
    assert CORES > 1, "one core cannot show a limit"
    serve(cgroup=cgroup, env=env)
    assert ask("blas_threads") == min(threads, 64)  # the most that NumPy's OpenBLAS starts


def test_onnx_runtimes_threads_follow_the_cpu_limit(serve, models):
    def count_threads(cgroup):
        container = serve(cgroup=cgroup, env={"OMP_NUM_THREADS": "1"})
        (model,) = json.loads(container.run("tensorduct", "status", "--json"))["models"]
        threads = container.run("ls", f"/proc/{model['instances'][0]['pid']}/task").split()
        assert container.stop() == 0
        return len(threads)

    shutil.rmtree(models / "witness")
    add_sigmoid(models / "sigmoid")
    (models / "sigmoid/config.pbtxt").write_text("instance_group { count: 1 kind: KIND_CPU }")  # which gets every core
    assert count_threads({}) - count_threads(ONE_CPU) == CORES - 1


def test_a_models_orphans_are_collected(serve):
    container = serve()
    orphan = ask("orphan")
    eventually(lambda: str(orphan) not in container.run("ls", "/proc").split(), "the orphan is gone")


def test_an_extended_image_gives_models_its_packages(serve):
    serve(image="extended")
    assert ask("added_package") == "2nd"


def test_poll_mode_follows_a_config_map(cleanup, models, empty_dir):
    volume = empty_dir()

    def update(edition):
        """Does what the kubelet does."""
        shutil.copytree(models, volume / f"..{edition}")
        source = volume / f"..{edition}/witness/1/model.py"
        source.write_text(source.read_text().replace("EDITION = 1", f"EDITION = {edition}"))
        (volume / "..data_tmp").symlink_to(f"..{edition}")
        (volume / "..data_tmp").rename(volume / "..data")
        shutil.rmtree(volume / f"..{edition - 1}", ignore_errors=True)

    update(1)
    (volume / "witness").symlink_to("..data/witness")
    args = "tritonserver", "--model-repository=/models", "--model-control-mode=poll", "--repository-poll-secs=1"
    Container(cleanup, args, volumes={"/models": (volume, "ro")}).await_ok()
    assert ask("edition") == 1
    update(2)
    eventually(lambda: ask("edition") == 2, "the new model answers")  # and no call fails meanwhile
