import os
import shutil
import subprocess
import sys
import tarfile
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from conftest import eventually, fails
from repositories import ONE, VECTORS

MORTAL = """
def answer(self, request):
    if asked(request) == "exit":
        os._exit(0)
    if asked(request) == "sys.exit":
        threading.Thread(target=time.sleep, args=[1000]).start()
        sys.exit(3)
    if asked(request) == "crash":
        os.kill(os.getpid(), 11)
    if asked(request):
        time.sleep(asked(request))
    return reply({"pid": os.getpid(), "warm": getattr(self, "warm", "")}, y=x_of(request))

def execute(self, requests):
    if not hasattr(self, "warm"):
        self.warm = str(x_of(requests[0]))
    return [self.answer(request) for request in requests]

def finalize(self):
    import atexit
    atexit.register(print, "exited")
    print("finalized")
"""


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_a_stub_that_dies_or_hangs_is_replaced_and_warmed_up(repository):
    warmup = """model_warmup { name: "w" batch_size: 1
        inputs { key: "x" value { data_type: TYPE_UINT8 dims: 2 input_data_file: "x" } } }"""
    directory = repository.add("m", MORTAL, VECTORS + warmup).parent / "warmup"
    directory.mkdir()
    (directory / "x").write_bytes(b"\7\11")
    model = repository.serve("m", "--execute-timeout", "1s")
    for action, why in (
        ("exit", "exited with code 0"),
        ("sys.exit", "exited with code 3"),
        ("crash", "killed by SIGSEGV"),
        (1000, "--execute-timeout"),
    ):
        before = model.call(ONE).params
        assert before["warm"] == "[7 9]"
        with fails("UNAVAILABLE", why):
            model.call(ONE, params={"do": action})
        assert not Path(f"/proc/{before['pid']}").exists(), "it is reaped"
    assert model.call(ONE).params["warm"] == "[7 9]"


def test_without_restart_a_dead_model_stays_unready(repository):
    repository.add("m", MORTAL)
    model = repository.serve("m", "--restart", "false")
    assert not repository.not_ready("--wait", "30s")
    with fails("UNAVAILABLE"):
        model.call(ONE, params={"do": "exit"})
    eventually(lambda: "instance ended" in repository.log())
    assert "restart_in" not in repository.log()
    assert 'model "m" has no ready instance' in repository.not_ready()


def test_sigterm_drains_then_finalizes(repository):
    repository.add("m", MORTAL)
    model = repository.serve("m")
    model.call(ONE)
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(model.call, ONE, params={"do": 1})
        eventually(lambda: slow.done() or repository.world.instances()[0]["in_flight"])
        assert repository.stop() == 0
    assert slow.result()["y"].tolist() == [1]
    assert "[m_0_0] finalized\n" in repository.log() and "[m_0_0] exited\n" in repository.log()


def test_no_stub_outlives_a_killed_daemon(repository):
    repository.add("m", config=VECTORS + "instance_group [{ count: 2 }]")
    repository.start()
    assert not repository.not_ready("--wait", "30s")
    pids = [instance["pid"] for instance in repository.world.instances()]
    assert len(pids) == 2
    repository.daemon.kill()
    eventually(lambda: not any(map(alive, pids)))


@pytest.mark.parametrize(
    ("methods", "config", "fragments"),
    [
        (
            "def initialize(self, args): raise OSError('no weights')",
            VECTORS,
            ["model.py", "in initialize", "OSError: no weights"],
        ),
        ("print('last words'); os._exit(0)", VECTORS, ["exited with code 0 while loading", "last words"]),
        ("", VECTORS + "max_batch_sise: 1", ["config.pbtxt", "line 2", "max_batch_sise"]),
        ("", VECTORS + "batch_input {}", ["batch_input is not supported"]),
        ("", None, ["no input or output"]),
        ("", VECTORS + 'model_warmup { name: "w" batch_size: 1 }', ["model_warmup 'w'", "['x']"]),
    ],
)
def test_a_failed_load_says_why(repository, methods, config, fragments):
    repository.add("bad", methods, config)
    repository.add("good")
    repository.start()
    assert repository.daemon.wait() == 1
    assert all(fragment in repository.log().splitlines()[-1] for fragment in ['"bad"', *fragments]), repository.log()


def test_which_models_load_and_what_ready_means(repository):
    repository.add("bad", "1 / 0")
    gate = repository.add("slow", "while not os.path.exists(pb.get_model_dir() + '/go'): time.sleep(0.01)") / "go"
    repository.start(
        "--exit-on-error",
        "false",
        "--repoagent-directory",
        "/opt/agents",
        "--load-model='*'",
        "--model-control-mode=explicit",
    )
    eventually(lambda: "1 of its 2 models are still loading" in repository.not_ready())
    gate.touch()
    eventually(lambda: '["bad"] failed to load' in repository.not_ready())
    assert not repository.not_ready("slow")
    assert "--repoagent-directory" in repository.log()
    for flags in (
        ["--exit-on-error=0", "--strict-readiness", "off"],
        ["--model-control-mode", "explicit", "--load-model", "slow"],
    ):
        repository.stop()
        repository.start(*flags)
        assert not repository.not_ready("--wait", "30s")


def test_is_ready_decides_readiness_and_not_who_may_call(repository):
    flag = (
        repository.add("m", "async def is_ready(self): return os.path.exists(pb.get_model_dir() + '/ready')") / "ready"
    )
    assert repository.serve("m").call(ONE)["y"].tolist() == [1]
    eventually(lambda: 'is_ready says that model "m" is not ready' in repository.not_ready())
    flag.touch()
    assert not repository.not_ready("--wait", "30s")
    flag.unlink()
    eventually(repository.not_ready)
    assert "is not ready" in repository.not_ready("m")
    assert repository.world.connect("m").call(ONE)["y"].tolist() == [1]


def test_versions(repository):
    for version in 1, 2, 10:
        repository.add(
            "m",
            f"def answer(self, request): return reply(y=np.uint8([{version}]))",
            VECTORS + "version_policy { latest { num_versions: 2 } }",
            version,
        )
    repository.start()
    assert not repository.not_ready("--wait", "30s")
    assert [repository.world.connect(name).call(ONE)["y"][0] for name in ("m", "m:10", "m:2")] == [10, 10, 2]
    assert not repository.not_ready("m:10") and repository.not_ready("m:1")


def test_gpu_instances_get_their_devices(repository, tmp_path, monkeypatch):
    listing = tmp_path / "nvidia-smi"
    listing.write_text("#!/bin/sh\necho 'GPU 0: A (UUID: GPU-a)'; echo 'GPU 1: B (UUID: GPU-b)'")
    listing.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    methods = "def initialize(self, args): print('on', args['model_instance_kind'], args['model_instance_device_id'])"
    repository.add("m", methods, VECTORS + "instance_group [{}, { kind: KIND_CPU passive: true }]")
    repository.start("--disable-auto-complete-config")
    assert not repository.not_ready("--wait", "30s")
    assert len(repository.world.instances()) == 2
    eventually(
        lambda: {"[m_0_0] on GPU 0", "[m_0_0] on GPU 1", "[m_1_0] on CPU 0"} <= set(repository.log().splitlines())
    )


def test_an_executable_is_a_model(repository):
    (repository.root / "scale/1").mkdir(parents=True)
    shutil.copy(repository.world.build("examples/stub")[0], repository.root / "scale/1/model")
    model = repository.serve("scale")
    os.kill(repository.world.instances()[0]["pid"], 9)
    eventually(lambda: "killed by SIGKILL" in repository.log() and not repository.not_ready())
    assert model.call({"x": [1, 2]})["y"].tolist() == [2, 4]


@pytest.mark.parametrize("archive", [False, True])
def test_a_model_has_its_own_environment(repository, archive):
    path = "$$TRITON_MODEL_DIRECTORY/env" + ".tar.gz" * archive
    config = VECTORS + f'parameters {{ key: "EXECUTION_ENV_PATH" value {{ string_value: "{path}" }} }}'
    environment = repository.add("m", "import only_here", config).parent / "env"
    venv.create(environment, symlinks=True)
    repository.start()
    assert repository.daemon.wait() == 1
    assert ("EXECUTION_ENV_PATH" if archive else "python -m pip install numpy") in repository.log()

    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "only_here.py").touch()
    (packages / "ours.pth").write_text(str(Path(np.__file__).parents[1]))
    if archive:
        with tarfile.open(environment.with_suffix(".tar.gz"), "w:gz") as tar:
            tar.add(environment, ".")
        shutil.rmtree(environment)
    assert repository.serve("m").call(ONE)["y"].tolist() == [1]


def test_check_lists_everything_in_one_pass(repository):
    repository.add(
        "fine", "try: import optional_extra\nexcept ImportError: pass", VECTORS + "response_cache { enable: true }"
    )
    (repository.add("needy", "import helper, no_such_package") / "helper.py").write_text(
        "from nor_this.part import name"
    )
    repository.add("other", config='platform: "caffe" batch_input {}')
    result = subprocess.run(repository.command("check"), capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stdout.splitlines() == [
        "fine: ok",
        "  ignored: response_cache has no effect",
        "needy: would fail to load",
        f"  error: {sys.executable} lacks the packages: no_such_package nor_this",
        "other: would fail to load",
        '  error: platform "caffe" is not known; name a backend: "onnxruntime", "pytorch" or "python"',
        "  error: batch_input is not supported",
    ]


def test_flags_that_cannot_be_honoured_are_refused_with_the_alternative(repository):
    repository.add("m")
    for flags, why in [
        (["--http-restricted-api", "x"], "KEY=VALUE"),
        (["--model-control-mode=watch"], "none, poll or explicit"),
        (["--model-control-mode=poll", "--repository-poll-secs=0"], "above 0"),
        (["--model-control-mode=poll", "--load-model=m"], "--model-control-mode=explicit"),
        (["--load-model", "m"], "--model-control-mode=explicit"),
        (["--model-control-mode=explicit", "--load-model=typo"], '"typo"'),
        (["--python", "/no/python"], "--python"),
    ]:
        repository.start(*flags)
        assert repository.daemon.wait() == 1 and why in repository.log(), repository.log()


def test_an_exit_on_the_event_loop_ends_the_process(repository):
    repository.add("m", "async def execute(self, requests): sys.exit(4)")
    with fails("UNAVAILABLE", "exited with code 4"):
        repository.serve("m").call(ONE)
