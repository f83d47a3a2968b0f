"""No exported Go name, public Python name or argument, or command flag of a release has gone or changed."""

import json
import os
import re
import shutil
import subprocess

import pytest
from daemon import PATIENCE_SECONDS, ROOT, Daemon
from models import add_model
from repository import declare
from tritonclient.grpc import service_pb2
from versions import CACHE, HERE

APIDIFF = "v0.0.0-20261211212107-2c960c75c82f"
MODULE = "github.com/tensorduct/tensorduct"
# These were aliases of internal types, and are now backend's own. peer/call.go makes the compiler check their members.
MOVED = "Kept|Timing"
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
VARIADIC = ("VAR_POSITIONAL", "VAR_KEYWORD")


def output_of(*command, cwd=ROOT, **environment):
    done = subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def reaches_users(change, source):
    """apidiff follows unexported fields into internal types too. Users can reach only those that have an alias."""
    internal = re.match(r"- \./internal/(\w+)\.(?:\(\*)?(\w+)", change)
    if internal is None:
        return True
    alias = re.compile(rf"^type [A-Z]\w* = {internal[1]}\.{internal[2]}$", re.MULTILINE)
    return any(alias.search(file.read_text()) for file in source.glob("*/*.go"))


def only_moves_a_type(change):
    """apidiff takes a type that has left an internal package for another type, in every signature that has it."""
    changed = re.fullmatch(r"- \S+: changed from (.+) to (.+)", change)
    if changed is None:
        return False
    was, now = (re.sub(rf"{MODULE}/(?:internal/link|backend)\.({MOVED})\b", r"\1", side) for side in changed.groups())
    return was == now and re.search(rf"\b({MOVED})\b", was) is not None


@pytest.mark.parametrize(
    "was, now, harmless",
    [
        (f"{MODULE}/internal/link.Kept", "Kept", True),
        ("func(string) (*Kept, error)", "func(string) (*Kept, error)", True),
        ("func(string) (*Kept, error)", "func(string) (Kept, error)", False),
        ("func() Timing", f"func() {MODULE}/internal/wire.Timing", False),
        ("func() Call", "func() Call", False),
    ],
)
def test_a_move_excuses_no_other_change(was, now, harmless):
    assert only_moves_a_type(f"- ./backend.Name: changed from {was} to {now}") == harmless


def test_go_packages(old, new, tmp_path):
    apidiff = CACHE / f"apidiff-{APIDIFF}" / "apidiff"
    if not apidiff.exists():
        output_of("go", "install", f"golang.org/x/exp/cmd/apidiff@{APIDIFF}", GOBIN=str(apidiff.parent))
    output_of(apidiff, "-m", "-w", tmp_path / "old", MODULE, cwd=old.source)
    output_of(apidiff, "-m", "-w", tmp_path / "new", MODULE, cwd=new.source)
    changes = output_of(apidiff, "-m", "-incompatible", tmp_path / "old", tmp_path / "new").splitlines()
    assert [change for change in changes if reaches_users(change, old.source) and not only_moves_a_type(change)] == []


def broken_parameters(old, new):
    """Yields each way in which a call that fitted the old parameters may not fit the new, or mean something else."""
    by_name = {parameter["name"]: parameter for parameter in new}
    by_position = dict(enumerate(parameter for parameter in new if parameter["kind"] in POSITIONAL))
    matched = []
    for position, was in enumerate(old):
        if was["kind"] in VARIADIC:
            now = next((parameter for parameter in new if parameter["kind"] == was["kind"]), None)
        else:
            now = by_position.get(position) if was["kind"] in POSITIONAL else by_name.get(was["name"])
        matched.append(now)
        by_keyword = was["kind"] in ("POSITIONAL_OR_KEYWORD", "KEYWORD_ONLY")
        if now is None or (by_keyword and (now["name"] != was["name"] or now["kind"] == "POSITIONAL_ONLY")):
            yield f"{was['name']} has gone or moved"
        elif was["default"] not in (None, now["default"]):
            yield f"the default of {was['name']} was {was['default']}, and is {now['default']}"
    for now in new:
        if now not in matched and now["default"] is None and now["kind"] not in VARIADIC:
            yield f"{now['name']} is new and has no default"


def package_surface(version):
    return json.loads(output_of(version.environment / "bin" / "python", HERE / "surface.py", PYTHONPATH=""))


def triton_surface(version):
    with Daemon(version.command, PYTHONPATH="") as daemon:
        config = 'backend: "python"\n' + declare("input", "x", "UINT8") + declare("output", "json", "UINT8")
        shutil.copy(HERE / "surface.py", add_model(daemon, "surface", config) / "model.py")
        daemon.serve()
        request = service_pb2.ModelInferRequest(model_name="surface", raw_input_contents=[b"\0"])
        request.inputs.add(name="x", datatype="UINT8", shape=[1])
        return json.loads(daemon.rpc.ModelInfer(request, timeout=PATIENCE_SECONDS).raw_output_contents[0])


@pytest.mark.parametrize("surface, example", [(package_surface, "Model.call"), (triton_surface, "Tensor.as_numpy")])
def test_python_names(old, new, surface, example):
    was, now = surface(old), surface(new)
    assert was[example]
    problems = [f"{name} has gone" for name in was.keys() - now.keys()]
    for name in was.keys() & now.keys():
        if was[name] is not None:
            problems += [f"{name}: {problem}" for problem in broken_parameters(was[name], now[name] or [])]
    assert problems == []


def commands_and_flags(command, *path):
    """Yields the path of each subcommand in the help, with its flags."""
    text = output_of(command, *path, "--help")
    yield path, [flag for pair in re.findall(r"^ +(?:(-\w), )?(--[\w-]+)", text, re.MULTILINE) for flag in pair if flag]
    for listing in re.findall(r"^Available Commands:\n(.*?)\n\n", text, re.MULTILINE | re.DOTALL):
        for name in re.findall(r"^  (\S+)", listing, re.MULTILINE):
            yield from commands_and_flags(command, *path, name)


def test_commands_and_flags(old, new):
    was, now = dict(commands_and_flags(old.command)), dict(commands_and_flags(new.command))
    assert "--budget" in was["serve",]
    assert [(path, flag) for path, flags in was.items() for flag in flags if flag not in now.get(path, [])] == []


def test_the_flags_of_tritons_that_were_accepted(old, new):
    """The help does not show these."""
    source = (old.source / "cmd/tensorduct/serve_triton.go").read_text()
    names = re.search(r"tuningFlags = strings\.Fields\(`(.*?)`\)", source, re.DOTALL)[1].split()
    assert "Usage:" in output_of(new.command, "serve", *(f"--{name}=1" for name in names), "--help")
