"""A private daemon for one model. cmd/tensorduct/run_spawned.go is the other end."""

import json
import os
import select
import subprocess
from collections.abc import Mapping
from typing import Any

from .._base.errors import Code, Error
from . import command

_STOP_SECONDS = 15  # the daemon kills its instances after 5


class Daemon:
    """It ends with this process, however this process ends."""

    def __init__(self, order: dict[str, Any], env: Mapping[str, str]) -> None:
        self._owner = os.getpid()
        try:
            self._command = command.find()
            self._process = subprocess.Popen(
                [self._command, "spawned-daemon", json.dumps(order | {"parent": self._owner})],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=[order["parcel"]] if "parcel" in order else [],
                env={**os.environ, **env},
                start_new_session=True,  # Ctrl-C, and a notebook's interrupt, are for this process to handle
            )
        except OSError as error:
            raise Error(Code.FAILED_PRECONDITION, f"spawn cannot start its daemon: {error}") from None

    def await_model(self, timeout: float | None) -> tuple[str, str]:
        """Returns the model's name and the socket, once every instance is up."""
        assert self._process.stdout
        answered = select.poll()
        answered.register(self._process.stdout, select.POLLIN)
        if not answered.poll(None if timeout is None else min(1000 * timeout, 2**31 - 1)):
            raise Error(Code.DEADLINE_EXCEEDED, f"the model's instances were not up within {timeout} seconds")
        with open(self._process.stdout.fileno(), "rb", closefd=False) as answers:
            line = answers.readline()
        if not line:
            raise Error(
                Code.FAILED_PRECONDITION,
                f"{self._command} ended with code {self._process.wait()} before the model was up; "
                "see its standard error, and check that it is as new as this package",
            )
        answer = json.loads(line)
        if answer["error"]:
            raise Error(Code.FAILED_PRECONDITION, answer["error"])
        return answer["model"], answer["socket"]

    def stop(self) -> None:
        """Returns once the instances have ended. A forked child leaves its parent's daemon alone."""
        if os.getpid() != self._owner:
            return
        with self._process as process:
            process.terminate()
            try:
                process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
