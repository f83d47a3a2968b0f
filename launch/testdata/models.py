"""Models for the tests of package launch."""

import os
import subprocess
import time
from typing import Any

import tensorduct


@tensorduct.model(inputs={"seconds": "INT64"}, outputs={"pid": "INT64"}, name="declared name")
def nap(seconds: Any) -> list[int]:
    print("napping in", os.environ.get("PLACE"))
    time.sleep(seconds.item())
    return [os.getpid()]


@tensorduct.model(inputs={}, outputs={"pid": "INT64"})
class Parent:
    def __init__(self) -> None:
        self.child = subprocess.Popen(["sleep", "600"])

    def __call__(self) -> list[int]:
        return [os.getpid(), self.child.pid]


@tensorduct.model(inputs={}, outputs={"pid": "INT64"})
class Broken:
    def __init__(self) -> None:
        raise FileNotFoundError("no weights")

    def __call__(self) -> None:
        pass
