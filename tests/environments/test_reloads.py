"""What a load reads, what a restart runs, and what each leaves in $TMPDIR."""

import base64
import json
import os
import re
import shutil
import tarfile
import urllib.error
import urllib.request
import venv
from pathlib import Path

import numpy as np
import pytest
from conftest import eventually
from repositories import ONE, VECTORS
from test_ensembles import add_ensemble

ENVIRONMENT = VECTORS + 'parameters { key: "EXECUTION_ENV_PATH" value { string_value: "$$TRITON_MODEL_DIRECTORY/%s" } }'
REPORTER = """
def initialize(self, args):
    self.seen = {"pid": os.getpid(), %s}

def answer(self, request):
    return reply(self.seen, y=x_of(request))
"""
LARGE_FILE = 2 << 20  # more than is copied at a load


class Daemon:
    """Loads models when it is told to, and has a $TMPDIR of its own."""

    def __init__(self, repository, temporary):
        self.repository, self.temporary = repository, temporary
        repository.root.mkdir()
        repository.start(
            "--model-control-mode=explicit", "--disable-auto-complete-config", "--allow-http=true", "--http-port=0"
        )
        eventually(lambda: "listening socket" in repository.log())
        self.address = re.search(r"door=http address=(\S+)", repository.log())[1]

    def post(self, name, verb, **parameters):
        """Returns the error, or ""."""
        url = f"http://{self.address}/v2/repository/models/{name}/{verb}"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            direct.open(url, json.dumps({"parameters": parameters}).encode()).close()
        except urllib.error.HTTPError as error:
            return json.load(error)["error"]
        return ""

    def load(self, name="m", **parameters):
        return self.post(name, "load", **parameters)

    def call(self, name="m"):
        with self.repository.world.connect(name) as model:
            return model.call(ONE)

    def seen(self, name="m"):
        return {key: value for key, value in self.call(name).params.items() if key != "pid"}

    def crash(self):
        ended = self.repository.log().count("instance ended")
        os.kill(self.call().params["pid"], 9)
        eventually(lambda: self.repository.log().count("instance ended") > ended)

    def folders(self, kind):
        return list(self.temporary.glob(f"tensorduct-{kind}-*"))


@pytest.fixture
def daemon(repository, tmp_path, monkeypatch):
    temporary = tmp_path / "tmp"
    temporary.mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    yield Daemon(repository, temporary)
    print(repository.log())
    assert repository.stop() == 0 and not list(temporary.glob("*"))


def make_environment(path, value=None):
    """Returns its site-packages. With a value, it has our dependencies, and a package that holds the value."""
    venv.create(path, symlinks=True)
    (packages,) = path.glob("lib/*/site-packages")
    if value is not None:
        (packages / "ours.pth").write_text(str(Path(np.__file__).parents[1]))
        (packages / "package.py").write_text(f"VALUE = {value}")
    return packages


def pack(archive, value):
    """Writes the archive in place, and keeps its time."""
    folder = archive.parents[2] / f"environment{value}"
    make_environment(folder, value)
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(folder, ".")
    os.utime(archive, (1e9, 1e9))


def test_an_archive_is_read_afresh_and_removed_in_its_turn(repository, daemon):
    methods = REPORTER % "'value': __import__('package').VALUE"
    archive = repository.add("m", methods, ENVIRONMENT % "env.tar.gz").parent / "env.tar.gz"
    repository.add("sharer", methods, ENVIRONMENT % "../m/env.tar.gz")
    archive.write_text("half an upload")
    assert "unpacking EXECUTION_ENV_PATH" in daemon.load() and not daemon.folders("env")
    for value in 1, 2:
        pack(archive, value)
        assert not daemon.load() and daemon.seen() == {"value": value}
    assert not daemon.load("sharer")
    eventually(lambda: len(daemon.folders("env")) == 1)
    assert not daemon.post("m", "unload") and daemon.seen("sharer") == {"value": 2} and daemon.folders("env")
    assert not daemon.post("sharer", "unload")
    eventually(lambda: not daemon.folders("env"))


def test_a_package_that_was_missing_is_found_by_the_next_load(repository, daemon):
    environment = repository.add("m", REPORTER % "'value': __import__('package').VALUE", ENVIRONMENT % "env").parent
    assert "EXECUTION_ENV_PATH" in daemon.load()
    make_environment(environment / "env")
    assert "-m pip install numpy" in daemon.load()
    make_environment(environment / "env", 3)
    assert not daemon.load() and daemon.seen() == {"value": 3}


def test_a_cleaner_does_not_stop_restarts(repository, daemon):
    methods = REPORTER % "'value': __import__('package').VALUE"
    archive = repository.add("m", methods, ENVIRONMENT % "env.tar.gz").parent / "env.tar.gz"
    pack(archive, 1)
    assert not daemon.load()
    pack(archive, 2)
    for name in "package.py", f"{os.uname().machine}.so":
        next(daemon.temporary.rglob(name)).unlink()
    daemon.crash()
    assert daemon.seen() == {"value": 1}
    assert len(daemon.folders("env")) == len(daemon.folders("python")) == 1
    shutil.rmtree(daemon.temporary)
    daemon.crash()
    assert daemon.seen() == {"value": 1}


def test_an_uploaded_model_outlives_a_cleaner(repository, daemon):
    source = (repository.add("draft", REPORTER % "'value': 4") / "model.py").read_bytes()
    tensor = {"data_type": "TYPE_UINT8", "dims": [-1]}
    config = json.dumps({"input": [tensor | {"name": "x"}], "output": [tensor | {"name": "y"}]})
    assert not daemon.load(config=config, **{"file:1/model.py": base64.b64encode(source).decode()})
    shutil.rmtree(daemon.temporary)
    daemon.crash()
    assert daemon.seen() == {"value": 4}


def test_a_restart_runs_the_code_that_was_serving_at_its_usual_paths(repository, daemon):
    methods = (
        """
import helper, parts.inner, importlib.util as util
from . import helper as relative
spec = util.spec_from_file_location("located", os.path.dirname(__file__) + "/located.py")
located = util.module_from_spec(spec)
spec.loader.exec_module(located)
"""
        + REPORTER
        % (
            "'values': str([m.VALUE for m in (self.helper, self.relative, self.parts.inner, self.located)]),"
            "'paths': str([args['model_repository'], pb.get_model_dir(), __file__, self.parts.inner.__file__])"
        )
    )
    version = repository.add("m", methods)
    (version.parent / "parts").mkdir()
    files = [version / "helper.py", version / "located.py", version.parent / "parts/inner.py"]
    for file in files:
        file.write_text("VALUE = 1")
    assert not daemon.load()
    paths = [version.parent, version, version / "model.py", files[2]]
    expected = {"values": "[1, 1, 1, 1]", "paths": str([str(path) for path in paths])}
    assert daemon.seen() == expected

    for file in files:
        file.write_text("VALUE = 2")
    (version / "model.py").write_text("raise ValueError('rejected')")
    (version.parent / "config.pbtxt").write_text(VECTORS + "# edited")
    assert "rejected" in daemon.load()
    daemon.crash()
    assert daemon.seen() == expected

    shutil.rmtree(version.parent)
    daemon.crash()
    assert daemon.seen() == expected and len(daemon.folders("restart")) == 1


def test_a_restart_after_a_rejected_reload_has_the_old_data(repository, daemon):
    read = "open(pb.get_model_dir() + '/{}').read(3)"
    names = "small", "replaced", "unchanged"
    version = repository.add("m", REPORTER % ", ".join(f"'{name}': {read.format(name)}" for name in names))
    (version / "loop").symlink_to("..")
    for name in names:
        (version / name).write_text("old".ljust(0 if name == "small" else LARGE_FILE))
    assert not daemon.load()

    (version / "small").write_text("new")
    daemon.crash()
    assert daemon.seen()["small"] == "new", "a model may write to its own directory"

    (version / "replaced").unlink()
    (version / "replaced").write_bytes(b"\xff" * LARGE_FILE)
    assert "UnicodeDecodeError" in daemon.load()
    daemon.crash()
    assert daemon.seen() == dict.fromkeys(names, "old")
    assert (daemon.folders("restart")[0] / "m/1/unchanged").is_symlink()

    (version / "unchanged").write_text("new".ljust(LARGE_FILE))
    daemon.crash()
    eventually(lambda: re.search("unchanged.*has been overwritten.*load the model again", repository.log()))
    (version / "replaced").write_text("new")
    assert not daemon.load() and daemon.seen() == dict.fromkeys(names, "new")


def test_a_restart_runs_the_executable_that_was_serving(repository, daemon):
    program = repository.root / "scale/1/model"
    program.parent.mkdir(parents=True)
    shutil.copy(repository.world.build("examples/stub")[0], program)
    assert not daemon.load("scale")
    program.unlink()
    program.write_text("#!/bin/sh\nexit 7")
    program.chmod(0o755)
    assert "exited with code 7" in daemon.load("scale")
    os.kill(repository.world.instances()[0]["pid"], 9)
    eventually(lambda: "instance ended" in repository.log())
    assert repository.world.connect("scale").call({"x": [1]})["y"].tolist() == [2]


def test_loading_an_ensemble_loads_the_steps_that_have_changed(repository, daemon):
    adding = "def answer(self, request): return reply({{'pid': os.getpid()}}, y=x_of(request) + {})"
    repository.add("deep", adding.format(1))
    repository.add("steady", adding.format(100))
    add_ensemble(repository, "inner", "deep x y")
    add_ensemble(repository, "outer", "inner x t", "steady t y")
    assert not daemon.load("outer") and daemon.call("outer")["y"].tolist() == [102]
    steady = daemon.call("steady").params["pid"]

    repository.add("deep", adding.format(2), version=2)
    assert not daemon.load("outer") and daemon.call("outer")["y"].tolist() == [103]
    assert daemon.call("steady").params["pid"] == steady

    repository.add("deep", "1 / 0", version=3)
    assert "ZeroDivisionError" in daemon.load("outer") and daemon.call("outer")["y"].tolist() == [103]
    assert not daemon.post("outer", "unload", unload_dependents=True)
    eventually(lambda: not repository.world.instances())
