"""Containers of the images that build-image has unpacked."""

import json
import os
import signal
import tempfile
from pathlib import Path

from processes import HERE, PATIENCE, eventually, fetch, output, running

# No test gives a daemon this address, so only a door that listens on all addresses answers there.
POD = "127.0.0.99"


class Container:
    """Has a read-only root, no capabilities and namespaces of its own, but the tests' network."""

    def __init__(self, cleanup, args=(), *, image="tensorduct", uid=None, group=None, env=(), volumes=(), cgroup=()):
        """volumes has a directory and "rw" or "ro" for each path. cgroup has the text of each file."""
        images = Path(os.environ["TENSORDUCT_TEST_IMAGES"])
        config = json.loads((images / f"{image}.json").read_text())["OCIv1"]["config"]
        user, primary = config["User"].split(":") if uid is None else (uid, 0)
        self.as_user = ["setpriv", f"--reuid={user}", f"--regid={primary}", f"--groups={group or primary}"]
        self.as_user += ["--no-new-privs", "--bounding-set=-all", "--inh-caps=-all", "--pdeathsig=keep"]
        self.as_user += ["env", "-i", *config["Env"], *(f"{name}={value}" for name, value in dict(env).items())]

        limits = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        limits.chmod(0o755)
        for name, text in dict(cgroup).items():
            (limits / name).parent.mkdir(exist_ok=True)
            (limits / name).write_text(text + "\n")
        mounts = [f"{source}:{path}:{access}" for path, (source, access) in dict(volumes).items()]
        unshare = "unshare", "--mount", "--pid", "--ipc", "--uts", "--fork", "--kill-child"
        command = *(config.get("Entrypoint") or ()), *(args or config["Cmd"])
        self.process = cleanup.enter_context(
            running(*unshare, HERE / "container", images / image, limits, *mounts, "--", *self.as_user, *command)
        )

    def first_process(self):
        """Returns the id that the container's process 1 has outside."""
        return int(Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text())

    def run(self, *command):
        """Runs a command in the container, as "kubectl exec" does."""
        enter = "nsenter", f"--target={self.first_process()}", "--mount", "--pid", "--ipc", "--root", "--wd"
        return output(*enter, *self.as_user, *command)

    def await_ok(self, port=8000, path="/v2/health/ready"):
        def answers():
            assert self.process.poll() is None, "the container has ended"
            return fetch(f"{POD}:{port}", path)[0] == 200

        eventually(answers, f"{path} answers")

    def stop(self):
        """Returns the exit code."""
        os.kill(self.first_process(), signal.SIGTERM)
        return self.process.wait(PATIENCE)


def ask(question, port=8000, model="witness"):
    """Returns what a model finds in its container."""
    status, text = fetch(f"{POD}:{port}", f"/v2/models/{model}/generate", {"question": question})
    assert status == 200, text
    return json.loads(json.loads(text)["answer"])
