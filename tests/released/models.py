"""Puts the user's models in a daemon's repository."""

import shutil

from repository import declare, write_executable
from versions import HERE

ROLES = ["lab", "count", "relay"]


def add_model(daemon, name, config):
    """Returns the model's version folder."""
    version = daemon.repository / name / "1"
    version.mkdir(parents=True)
    (version.parent / "config.pbtxt").write_text(config)
    return version


def add_executable(daemon, name, peer):
    write_executable(add_model(daemon, name, 'backend: "executable"') / "model", *peer, "serve", name)


def add_triton_model(daemon, name, environment=None):
    config = 'backend: "python"\n' + declare("input", "x", "FP32") + declare("output", "double", "FP32")
    if name.endswith(".count"):
        config += "model_transaction_policy { decoupled: true }\n"
    else:
        config += declare("output", "same", "FP32")
    if name.endswith(".lab"):
        config += declare("input", "text", "STRING", "optional: true") + declare("output", "reversed", "STRING")
    if environment:
        config += f'parameters {{ key: "EXECUTION_ENV_PATH" value {{ string_value: "{environment}" }} }}\n'
    shutil.copy(HERE / "triton_model.py", add_model(daemon, name, config) / "model.py")


def add_chain(daemon, name, labs):
    """Adds an ensemble that doubles x once for each of `labs`."""
    config = 'platform: "ensemble"\n' + declare("input", "x", "FP32") + declare("output", "double", "FP32")
    tensors = ["x", *(f"t{index}" for index in range(1, len(labs))), "double"]
    config += "ensemble_scheduling {\n"
    for index, lab in enumerate(labs):
        config += f'step {{ model_name: "{lab}" model_version: -1 input_map {{ key: "x" value: "{tensors[index]}" }} '
        config += f'output_map {{ key: "double" value: "{tensors[index + 1]}" }} }}\n'
    add_model(daemon, name, config + "}\n")
