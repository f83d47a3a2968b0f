"""Every version of a daemon, a backend and a stub works with every other."""

import subprocess

import numpy as np
import pytest
from daemon import PATIENCE_SECONDS, Daemon
from models import ROLES, add_triton_model

AGES = ["old", "new"]
PEERS = [f"{age}_{language}" for age in AGES for language in ("go", "python")]
STUBS = [*PEERS, "triton"]  # the daemon runs the last on its own copy of the Python package


def command_of(versions, peer):
    age, language = peer.split("_")
    return versions[age].peer(language)


@pytest.fixture(scope="module", params=AGES, ids=lambda age: f"{age}_daemon")
def daemon(request, versions):
    with Daemon(versions[request.param].command, PYTHONPATH="") as daemon:
        for role in ROLES:
            add_triton_model(daemon, f"triton.{role}")
        daemon.serve()
        for peer in PEERS:
            daemon.start(*command_of(versions, peer), "serve", *(f"{peer}.{role}" for role in ROLES))
        for name in (f"{peer}.{role}" for peer in PEERS for role in ROLES):
            assert daemon.run("status", "--ready", name, "--wait", f"{PATIENCE_SECONDS}s").returncode == 0, daemon.log()
        yield daemon


def run(daemon, *command):
    done = subprocess.run(command, env=daemon.environment, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert done.returncode == 0, f"{done.stdout}{done.stderr}\nThe daemon and the stubs said:\n{daemon.complaints()}"
    return done.stdout


@pytest.mark.parametrize("backend", PEERS, ids=lambda backend: f"{backend}_backend")
def test_a_backend_calls_every_stub(versions, daemon, backend):
    said = run(daemon, *command_of(versions, backend), "call", *STUBS)
    assert said.splitlines() == [f"checking {stub}" for stub in STUBS]


@pytest.mark.parametrize("age", AGES, ids=lambda age: f"{age}_command")
def test_the_command_calls_and_reports_every_stub(versions, daemon, age, tmp_path):
    x = np.arange(5000, dtype=np.float32)
    np.save(tmp_path / "x.npy", x)
    for stub in STUBS:
        output = tmp_path / f"{stub}.npy"
        run(
            daemon, versions[age].command, "infer", f"{stub}.lab", "-i", f"x={tmp_path}/x.npy", "-o", f"double={output}"
        )
        np.testing.assert_array_equal(np.load(output), 2 * x)
    report = run(daemon, versions[age].command, "status")
    assert [stub for stub in STUBS if f"{stub}.lab" not in report] == []
