"""`tensorduct check` agrees with `serve`, and a launch line that was written for Triton carries over."""

import subprocess
import sys

import pytest
from repositories import DECOUPLED, ONE, VECTORS

COMPLETES = """
@staticmethod
def auto_complete_config(config):
    config.add_input({"name": "x", "data_type": "TYPE_UINT8", "dims": [-1]})
    config.add_output({"name": "y", "data_type": "TYPE_UINT8", "dims": [-1]})
    return config
"""
ON_GPU = VECTORS + "instance_group { count: 2 kind: KIND_GPU gpus: [5] }"


def add_ensemble(repository, name, step, *, takes="x", version=-1):
    (repository.root / name / "1").mkdir(parents=True)
    (repository.root / name / "config.pbtxt").write_text(
        f'platform: "ensemble" {VECTORS} ensemble_scheduling {{ step {{ model_name: "{step}" model_version: {version} '
        f'input_map {{ key: "{takes}" value: "x" }} output_map {{ key: "y" value: "y" }} }} }}'
    )


def check(repository, *flags):
    """Returns each model's lines, by its name."""
    done = subprocess.run(repository.command("check", *flags), capture_output=True, text=True)
    reports = {}
    for line in done.stdout.splitlines():
        if not line.startswith(" "):
            name = line.partition(":")[0]
        reports[name] = reports.get(name, "") + line.removeprefix(f"{name}: ")
    assert done.returncode == any("would fail" in report for report in reports.values()), done.stderr
    return reports


def test_check_passes_exactly_the_models_that_load(repository):
    repository.add("plain")
    repository.add("stream", config=DECOUPLED)
    repository.add("completes", COMPLETES, config="")
    repository.add("late", "def finalize(self): import no_such_package")
    repository.add("early", "def initialize(self, args): import no_such_package")
    repository.add("gpu", config=ON_GPU)
    (repository.add("classless") / "model.py").write_text("# TritonPythonModel\n")
    vendored = repository.add("vendors", 'sys.path.append(os.path.dirname(__file__) + "/vendor")\nimport bundled')
    (vendored / "vendor").mkdir()
    (vendored / "vendor" / "bundled.py").touch()
    add_ensemble(repository, "good", "plain")
    add_ensemble(repository, "nested", "streams")
    add_ensemble(repository, "streams", "stream")
    add_ensemble(repository, "unknown", "completes")
    add_ensemble(repository, "mismapped", "plain", takes="z")
    add_ensemble(repository, "misversioned", "plain", version=2)
    add_ensemble(repository, "on_a_failure", "early")
    add_ensemble(repository, "circle", "circle")

    reports = check(repository)
    repository.start("--exit-on-error=false", "--strict-readiness=false")
    assert repository.not_ready("--wait", "100s") == "", repository.log()
    for name, report in reports.items():
        assert report.startswith("ok") == (repository.not_ready(name) == ""), (name, report)
    for name, words in {
        "good": "ok",
        "late": "warning: " + sys.executable + " lacks packages that the model may import late",
        "early": "error: " + sys.executable + " lacks the packages: no_such_package",
        "gpu": "--gpu-as-cpu",
        "classless": "has no class TritonPythonModel",
        "vendors": "from a path of its own: bundled",
        "unknown": 'warning: its steps cannot be checked, since model "completes" completes its own config',
        "mismapped": '"z"',
        "misversioned": "no version 2",
        "on_a_failure": 'model "early" would fail to load',
        "circle": "cycle",
    }.items():
        assert words in reports[name]


def test_check_takes_the_flags_that_change_a_load(repository):
    repository.add("completes", COMPLETES, config="")
    repository.add("gpu", config=ON_GPU)
    add_ensemble(repository, "pipeline", "elsewhere")
    assert 'model "elsewhere" is in none of' in check(repository)["pipeline"]
    reports = check(repository, "--gpu-as-cpu", "--independent", "elsewhere", "--strict-model-config=true")
    assert reports["gpu"] == "ok"
    assert reports["pipeline"].startswith('ok  warning: its steps cannot be checked, since model "elsewhere" runs by')
    assert "declares no input or output" in reports["completes"]


def test_a_gpu_group_runs_on_the_cpu_when_asked(repository):
    kind = "def initialize(self, args): assert args['model_instance_kind'] == 'CPU'"
    repository.add("m", kind, ON_GPU)
    assert repository.serve("m", "--gpu-as-cpu").call(ONE)["y"].tolist() == [1]


def test_a_launch_line_for_triton_carries_over(repository, tmp_path):
    repository.add("m", COMPLETES, config="")
    (tmp_path / "empty").mkdir()
    line = (
        f"--model-store={tmp_path / 'empty'} --strict-model-config=false --log-info true --allow-sagemaker=false "
        "--grpc-keepalive-time 1000 --grpc-keepalive-permit-without-calls=1 --model-namespacing false --log-verb=0 "
        "--strict-read false --exit-timeout 1 --allow-http=true --http-port 0 --http-addr [::1] --trace-config rate=1"
    )
    assert repository.serve("m", *line.split()).call(ONE)["y"].tolist() == [1]
    log = repository.log()
    assert "address=[::1]:" in log and "flag=--grpc-keepalive-time" in log and "sagemaker" not in log


def test_log_info_false_leaves_only_warnings_and_errors(repository):
    repository.add("m", config=VECTORS + "response_cache { enable: true }")
    repository.serve("m", "--log-info=false")
    assert "WARN" in repository.log() and "INFO" not in repository.log()


@pytest.mark.parametrize(
    ("flag", "why"),
    [
        ("--model-store=s3://bucket/models", "s3:// is not supported; copy or mount"),
        ("--model-namespacing=true", "a name of its own"),
        ("--http-header-forward-pattern=.*", "request parameters"),
        ("--model", "--model could be any of --model-config-name, --model-control-mode"),
    ],
)
def test_a_flag_that_cannot_be_ignored_is_refused(repository, flag, why):
    repository.start(flag)
    assert repository.daemon.wait() == 1 and why in repository.log(), repository.log()
