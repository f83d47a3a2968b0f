"""`tensorduct check` reads an ONNX graph as a load does."""

import subprocess

from graphs import add, entry, unary

ENSEMBLE = 'platform: "ensemble" max_batch_size: 4 ' + entry("input", "a", "FP32", 3) + entry("output", "b", "FP32", 3)
STEP = """ensemble_scheduling { step { model_name: "bare" model_version: -1
    input_map { key: "%s" value: "a" } output_map { key: "y" value: "b" } } }"""


def check(repository, *flags):
    """Returns the lines about each model."""
    result = subprocess.run(repository.command("check", *flags), capture_output=True, text=True)
    assert result.returncode == 1, result.stderr
    return {text.partition(":")[0]: text for text in result.stdout.replace("\n  ", " | ").splitlines()}


def test_graphs_are_completed_and_validated_and_ensembles_held_against_them(repository):
    add(repository, "bare", unary("Neg", ["n", 3]))
    add(repository, "wrong", unary("Neg", [3]), entry("input", "x", "FP32", 4) + entry("output", "y", "FP32", 3))
    add(repository, "custom", unary("Neg", [3]), 'model_operations { op_library_filename: "/no/such.so" }')
    for name, key in ("good", "x"), ("bad", "z"):
        (repository.root / name).mkdir()
        (repository.root / name / "config.pbtxt").write_text(ENSEMBLE + STEP % key)

    said = check(repository)
    assert (said["bare"], said["good"]) == ("bare: ok", "good: ok")
    assert "error: input 'x' has the shape [4] in the config, but [3] in the graph" in said["wrong"]
    assert said["custom"].startswith("custom: ok | warning: its graph is not checked")
    assert said["bad"].startswith("bad: would fail to load") and '"z"' in said["bad"]
    assert "error: it declares no input or output" in check(repository, "--disable-auto-complete-config")["bare"]
