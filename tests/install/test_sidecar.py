"""Backend, daemon and stub as three users in containers that share only the socket's directory.

These tests make namespaces and change users, so they need root.
"""

import compileall
import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from commands import NO_DOORS, PATIENCE, go, running


class User(NamedTuple):
    uid: int
    gid: int
    group: int  # supplementary, as a pod's fsGroup is


GROUP, GROUP_NAME = 62000, "tensors"
DAEMON = User(61001, 61001, GROUP)
MEMBER = User(61002, 61002, GROUP)
PRIMARY_MEMBER = User(61003, GROUP, GROUP)
LISTED = User(61004, 61004, 61004)
STRANGER = User(61005, 61005, 61005)
BY_GROUP = ("--socket-group", str(GROUP))
BY_UID = ("--allow-uid", str(LISTED.uid), "--allow-uid", "61099")

SOCKET = "/run/tensorduct/control.sock"
X = np.arange(8 << 20, dtype=np.float32)  # 32 times the size of /dev/shm
SYSTEM = sorted(
    {path for path in ("/usr", "/bin", "/lib", "/lib64", sys.base_prefix, sys.prefix) if os.path.isdir(path)}
)

# A backend writes y to standard output. It waits far longer than a test does, so a refusal must end the wait.
INFER = "/app/tensorduct infer scale --wait 1h -i x=/app/x.npy -o y=y.npy >&2 && cat y.npy"
CALL = """
import io, sys, numpy, tensorduct
with tensorduct.connect("scale", wait=3600) as model:
    numpy.save(file := io.BytesIO(), model.call({"x": numpy.load("/app/x.npy")}, ["y"])["y"])
sys.stdout.buffer.write(file.getvalue())
"""
BACKENDS = {"go": ("sh", "-c", INFER), "python": (sys.executable, "-c", CALL)}
STUBS = {"go": ("/app/stub",), "python": (sys.executable, "/app/stub.py")}

TRITON_CONFIG = """
backend: "python"
input { name: "x" data_type: TYPE_FP32 dims: -1 }
output { name: "y" data_type: TYPE_FP32 dims: -1 }
"""
TRITON_MODEL = """
import triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        return [pb.InferenceResponse([pb.Tensor("y", 2 * r.inputs()[0].as_numpy())]) for r in requests]
"""


@pytest.fixture(scope="session")
def app(source, tmp_path_factory):
    """What the containers' image holds, besides the system and the interpreter."""
    assert os.geteuid() == 0, "the sidecar tests need root"
    app = tmp_path_factory.mktemp("app")
    go("build", "-o", app, "./cmd/tensorduct", "./examples/stub", cwd=source)
    shutil.copy(source / "examples/python/stub.py", app)
    shutil.copytree(source / "python/tensorduct", app / "python/tensorduct")
    compileall.compile_dir(app / "python", quiet=1)  # the containers cannot write there
    np.save(app / "x.npy", X)
    for name, text in {
        "etc/group": f"{GROUP_NAME}:x:{GROUP}:\n",
        "models/scale/config.pbtxt": TRITON_CONFIG,
        "models/scale/1/model.py": TRITON_MODEL,
    }.items():
        (app / name).parent.mkdir(parents=True, exist_ok=True)
        (app / name).write_text(text)
    shutil.copy("/etc/ld.so.cache", app / "etc")
    subprocess.run(["chmod", "-R", "a+rX", app], check=True)
    return app


class Pod:
    def __init__(self, app, directory, cleanup):
        self.cleanup = cleanup
        self.app, self.root, self.sockets = app, directory / "root", directory / "sockets"
        self.root.mkdir()
        self.sockets.mkdir()
        self.sockets.chmod(0o777)  # as an emptyDir is

    def start(self, user, *command, **options):
        """Starts a new container, which ends with the test."""
        unshare = "unshare", "--mount", "--pid", "--ipc", "--fork", "--kill-child"
        container = Path(__file__).with_name("container"), self.root, self.app, self.sockets, *map(str, user), *SYSTEM
        env = "env", "-i", "PATH=/usr/bin:/bin", "PYTHONPATH=/app/python", f"TENSORDUCT_SOCKET={SOCKET}"
        return self.cleanup.enter_context(running(*unshare, *container, "--", *env, *command, **options))

    def run(self, user, *command):
        process = self.start(user, *command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        stdout, stderr = process.communicate(timeout=PATIENCE)
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr.decode())

    def output(self, user, *command):
        result = self.run(user, *command)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def serve(self, *flags):
        self.start(DAEMON, "/app/tensorduct", "serve", "--socket", SOCKET, *NO_DOORS, *flags)
        self.output(DAEMON, "/app/tensorduct", "status", "--ready", "--wait", "60s")

    def call(self, user, backend):
        return np.load(io.BytesIO(self.output(user, *BACKENDS[backend])))


@pytest.fixture
def pod(app, tmp_path):
    with contextlib.ExitStack() as cleanup:
        yield Pod(app, tmp_path, cleanup)


def test_containers_share_only_the_sockets_directory(pod):
    script = """
        for directory in /tmp /dev/shm /run/tensorduct; do touch $directory/$(id -u).mark; done
        head -c 2M /dev/urandom 2>/dev/null >/dev/shm/full
        echo $(readlink /proc/self/ns/mnt /proc/self/ns/pid /proc/self/ns/ipc)
        echo $$ $(stat -c %s /dev/shm/full) /tmp/*.mark /dev/shm/*.mark
        exec sleep 1h
    """
    users = DAEMON, MEMBER, LISTED
    namespaces = {os.readlink(f"/proc/self/ns/{kind}") for kind in ("mnt", "pid", "ipc")}
    for user in users:
        output = pod.start(user, "sh", "-c", script, stdout=subprocess.PIPE, text=True).stdout
        namespaces.update(output.readline().split())
        assert output.readline() == f"1 {1 << 20} /tmp/{user.uid}.mark /dev/shm/{user.uid}.mark\n"
    assert len(namespaces) == 3 * (len(users) + 1)
    assert {path.stat().st_uid for path in pod.sockets.iterdir()} == {user.uid for user in users}


@pytest.mark.parametrize("stub", STUBS)
@pytest.mark.parametrize("stub_user, backend_user", [(MEMBER, LISTED), (LISTED, MEMBER)], ids=["member", "listed"])
def test_a_large_tensor_crosses_containers(pod, stub, stub_user, backend_user):
    pod.serve(*BY_GROUP, *BY_UID)
    pod.start(stub_user, *STUBS[stub])
    for backend in BACKENDS:
        assert np.array_equal(pod.call(backend_user, backend), 2 * X)
    (model,) = json.loads(pod.output(backend_user, "/app/tensorduct", "status", "--json"))["models"]
    assert [(instance["pid"], instance["calls"]) for instance in model["instances"]] == [(0, len(BACKENDS))]


def test_a_supervised_model_serves_other_containers(pod):
    pod.serve("--socket-group", GROUP_NAME, "--model-repository", "/app/models", "--python", sys.executable)
    assert np.array_equal(pod.call(MEMBER, "python"), 2 * X)
    assert np.array_equal(pod.call(PRIMARY_MEMBER, "go"), 2 * X)


@pytest.mark.parametrize(
    "flags, user",
    [(BY_GROUP + BY_UID, STRANGER), (BY_GROUP, LISTED), (BY_UID, MEMBER), ((), MEMBER)],
    ids=["both-flags", "group-alone", "uid-alone", "no-flag"],
)
def test_a_refusal_ends_the_wait_and_names_both_flags(pod, flags, user):
    pod.serve(*flags)
    for command in *BACKENDS.values(), *STUBS.values(), ("/app/tensorduct", "status", "--wait", "1h"):
        result = pod.run(user, *command)
        assert result.returncode == 1, result
        message = result.stderr.splitlines()[-1]
        assert "--socket-group" in message and "--allow-uid" in message, result
