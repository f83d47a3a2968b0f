"""Stubs that start with a soft limit on descriptors which is too low for their links."""

import os
import shutil

import numpy as np
import pytest
from conftest import ROOT
from test_ensembles import add_ensemble

SOFT_LIMIT = 32


@pytest.fixture(autouse=True)
def low_limit(world, monkeypatch):
    start, shell = world.start, ("sh", "-c", f'ulimit -Sn {SOFT_LIMIT} && exec "$@"', "sh")
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"), prepend=os.pathsep)
    monkeypatch.setattr(world, "start", lambda *command, **options: start(*shell, *command, **options))


def test_every_kind_of_stub_takes_more_links_than_the_soft_limit(repository, world):
    repository.add("python")
    add_ensemble(repository, "ensemble", "python x y")
    (repository.root / "scale/1").mkdir(parents=True)
    shutil.copy(world.build("examples/stub")[0], repository.root / "scale/1/model")
    repository.start("--disable-auto-complete-config")
    alone = world.python("lab")
    for name, output, expected in ("python", "y", 1), ("ensemble", "y", 1), ("scale", "y", 2), ("lab", "next", 2):
        handles = [world.connect(name) for _ in range(SOFT_LIMIT + 8)]
        x = np.ones(1, np.float32 if name == "scale" else np.uint8)
        assert {handle.call({"x": x})[output].item() for handle in handles} == {expected}, name
        if name == "lab":
            assert len(os.listdir(f"/proc/{alone.pid}/fd")) < 4 * len(handles), "a link takes a socket and two bells"
        for handle in handles:
            handle.close()
