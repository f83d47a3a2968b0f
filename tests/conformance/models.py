"""Writes model repositories."""

import shutil
from pathlib import Path

from .tensors import DATATYPES

READ_ONLY = 'parameters { key: "TENSORDUCT_READ_ONLY_INPUTS" value { string_value: "yes" } }\n'


def tensor(side: str, name: str, datatype: str, dims: list[int], more: str = "") -> str:
    datatype = datatype.replace("BYTES", "STRING")
    return f'{side} {{ name: "{name}" data_type: TYPE_{datatype} dims: {dims} {more} }}\n'


def pair(datatype: str, dims: list[int], name: str = "X", input: str = "", output: str = "") -> str:
    """Declares an input, and the output NAME_OUT of its type and shape."""
    return tensor("input", name, datatype, dims, input) + tensor("output", name + "_OUT", datatype, dims, output)


def does(method: str) -> str:
    return f'parameters {{ key: "does" value {{ string_value: "{method}" }} }}\n'


_EVERY_TYPE = "".join(pair(datatype, [-1, -1], datatype, "optional: true") for datatype in DATATYPES)
_SCORES = pair("FP32", [4], output='label_filename: "labels.txt"')
_REPORT = tensor("output", "REPORT", "BYTES", [1])

CONFIGS = {
    "echo": does("echo") + _EVERY_TYPE,
    "arithmetic": does("arithmetic") + _EVERY_TYPE,
    "trio": does("trio")
    + "".join(tensor("input", name, "INT32", [4]) for name in "AB")
    + "".join(tensor("output", name, "INT32", [4]) for name in ("SUM", "DIFFERENCE", "PRODUCT")),
    "describe": does("describe")
    + tensor("input", "X", "INT32", [1], "optional: true")
    + tensor("input", "Y", "INT32", [4], "reshape { shape: [2, 2] } optional: true")
    + _REPORT
    + "version_policy { latest { num_versions: 2 } }",
    "scores": does("echo") + _SCORES,
    "batched": does("echo")
    + _SCORES
    + pair("FP32", [1], "Y", "optional: true")
    + "max_batch_size: 4 dynamic_batching {}",
    "completed": does("echo"),
    "vector": does("echo") + pair("FP32", [-1]) + READ_ONLY,
    "text": does("echo") + pair("BYTES", [1]),
    "scribble": does("scribble") + pair("FP32", [-1]),
    "fail": does("fail") + pair("BYTES", [1]),
    "repeat": does("repeat") + pair("INT32", [2]) + "model_transaction_policy { decoupled: true }",
    "counted": does("echo") + pair("FP32", [4]) + "max_batch_size: 4",
}
# These appear once the servers have started.
LATE = {"late": does("tally") + pair("FP32", [4]), "broken": does("nothing") + _SCORES}
MEMORY = {"memory": does("memory") + _EVERY_TYPE + _REPORT}


def versions(config: str) -> list[str]:
    return ["0", "1", "2", "10"] if "version_policy" in config else ["1"]


def write(repository: Path, configs: dict[str, str], source: str = "served_model.py", instances: int = 1) -> None:
    for name, config in configs.items():
        for version in versions(config):
            (repository / name / version).mkdir(parents=True)
            shutil.copy(Path(__file__).with_name(source), repository / name / version / "model.py")
        header = f'name: "{name}"\nbackend: "python"\ninstance_group {{ kind: KIND_CPU count: {instances} }}\n'
        (repository / name / "config.pbtxt").write_text(header + config)
        if "labels.txt" in config:  # one label too few
            (repository / name / "labels.txt").write_text("ant\nbig bee\ncat\n")
