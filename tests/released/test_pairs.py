"""Every version of a daemon, a backend and a stub works with every other, but the new Python needs the new daemon."""

import subprocess

import numpy as np
import pytest
from daemon import PATIENCE_SECONDS, Daemon
from models import ROLES, add_triton_model

AGES = ["old", "new"]
PEERS = [f"{age}_{language}" for age in AGES for language in ("go", "python")]
PEERS_OF = {"old": [peer for peer in PEERS if peer != "new_python"], "new": PEERS}  # by the daemon's age


def command_of(versions, peer):
    age, language = peer.split("_")
    return versions[age].peer(language)


@pytest.fixture(scope="module", params=AGES, ids=lambda age: f"{age}_daemon")
def daemon_age(request):
    return request.param


@pytest.fixture(scope="module")
def peers(daemon_age):
    return PEERS_OF[daemon_age]


@pytest.fixture(scope="module")
def stubs(peers):
    return [*peers, "triton"]  # the daemon runs the last on its own copy of the Python package


@pytest.fixture(scope="module")
def daemon(daemon_age, versions, peers):
    with Daemon(versions[daemon_age].command, PYTHONPATH="") as daemon:
        for role in ROLES:
            add_triton_model(daemon, f"triton.{role}")
        daemon.serve()
        for peer in peers:
            daemon.start(*command_of(versions, peer), "serve", *(f"{peer}.{role}" for role in ROLES))
        for name in (f"{peer}.{role}" for peer in peers for role in ROLES):
            assert daemon.run("status", "--ready", name, "--wait", f"{PATIENCE_SECONDS}s").returncode == 0, daemon.log()
        yield daemon


def run(daemon, *command):
    done = subprocess.run(command, env=daemon.environment, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert done.returncode == 0, f"{done.stdout}{done.stderr}\nThe daemon and the stubs said:\n{daemon.complaints()}"
    return done.stdout


def test_every_backend_calls_every_stub(versions, daemon, peers, stubs):
    for backend in peers:
        said = run(daemon, *command_of(versions, backend), "call", *stubs)
        assert said.splitlines() == [f"checking {stub}" for stub in stubs], backend


@pytest.mark.parametrize("arguments", [("call", "old_go"), ("serve", "new_python.lab")], ids=lambda words: words[0])
def test_the_new_package_says_that_the_old_daemon_is_too_old(old, new, arguments):
    with Daemon(old.command, PYTHONPATH="") as daemon:
        daemon.serve()
        options = {"env": daemon.environment, "capture_output": True, "text": True, "timeout": PATIENCE_SECONDS}
        done = subprocess.run([*new.peer("python"), *arguments], **options)
    assert done.returncode != 0 and "upgrade the daemon" in done.stderr, done.stderr


@pytest.mark.parametrize("age", AGES, ids=lambda age: f"{age}_command")
def test_the_command_calls_and_reports_every_stub(versions, daemon, stubs, age, tmp_path):
    x = np.arange(5000, dtype=np.float32)
    np.save(tmp_path / "x.npy", x)
    for stub in stubs:
        output = tmp_path / f"{stub}.npy"
        run(
            daemon, versions[age].command, "infer", f"{stub}.lab", "-i", f"x={tmp_path}/x.npy", "-o", f"double={output}"
        )
        np.testing.assert_array_equal(np.load(output), 2 * x)
    report = run(daemon, versions[age].command, "status")
    assert [stub for stub in stubs if f"{stub}.lab" not in report] == []
