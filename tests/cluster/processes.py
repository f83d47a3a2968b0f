"""Starting programs, and waiting for them."""

import contextlib
import http.client
import json
import subprocess
import time
from pathlib import Path

HERE = Path(__file__).parent
SOURCE = HERE.parent.parent
PATIENCE = 60


def eventually(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting until {what}"
        time.sleep(0.02)
    return result


@contextlib.contextmanager
def running(*command, **options):
    """The program writes to the test's own output, and is killed when the block ends."""
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def fetch(address, path, body=None):
    """Returns the status and the text of a reply on a new connection. The status is None if there was no reply."""
    with contextlib.closing(http.client.HTTPConnection(address, timeout=PATIENCE)) as connection:
        try:
            connection.request(*(("GET", path) if body is None else ("POST", path, json.dumps(body))))
            reply = connection.getresponse()
            return reply.status, reply.read().decode()
        except ConnectionError as error:
            return None, str(error)


def is_ready(address):
    return fetch(address, "/v2/health/ready")[0] == 200
