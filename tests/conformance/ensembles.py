"""The configs of the compared ensembles, and of their steps."""

from pathlib import Path

from . import models
from .models import does, pair, tensor

_SAME_AS_ALONE = ("scores", "batched", "trio", "describe", "vector", "scribble", "text", "fail", "repeat", "echo")
STEPS = {name: models.CONFIGS[name] for name in _SAME_AS_ALONE} | {
    "matrix": does("echo") + pair("FP32", [-1, -1]),
    "folded": does("scribble")
    + pair("FP32", [4], input="reshape { shape: [2, 2] }", output="reshape { shape: [2, 2] }"),
    "column": does("echo") + pair("FP32", [1], input="reshape {}", output="reshape {}") + "max_batch_size: 4",
    "tiles": does("echo") + pair("FP32", [-1, 2]) + "max_batch_size: 4",
    "pair": does("echo") + pair("INT32", [2]),
    "both": does("echo") + pair("INT32", [2]) + pair("INT32", [2], "Y"),
    "either": does("echo") + pair("FP32", [4], input="optional: true") + pair("FP32", [4], "Y", "optional: true"),
    "inspect": does("inspect") + tensor("input", "X", "FP32", [4]) + tensor("output", "REPORT", "BYTES", [1]),
    "liar": does("liar") + pair("FP32", [4]),
    "zero": does("describe")
    + tensor("input", "X", "INT32", [1])
    + tensor("output", "REPORT", "BYTES", [1])
    + "version_policy { specific { versions: [0, 1] } }",
}


def _step(text: str) -> str:
    """Takes "MODEL[:VERSION] INPUT=tensor ... > OUTPUT=tensor ...". The names X= and X_OUT= may be left out."""
    before, _, after = text.partition(">")
    model, *inputs = before.split()
    name, _, version = model.partition(":")
    config = f'step {{ model_name: "{name}" model_version: {version or -1}'
    for side, usual, entries in (("input", "X", inputs), ("output", "X_OUT", after.split())):
        for entry in entries:
            key, _, value = entry.rpartition("=")
            config += f' {side}_map {{ key: "{key or usual}" value: "{value}" }}'
    return config + " }\n"


def _ensemble(settings: str, *steps: str, scheduling: str = "") -> str:
    return f'platform: "ensemble"\n{settings}\nensemble_scheduling {{ {scheduling}\n{"".join(map(_step, steps))}}}\n'


def _ends(datatype: str, dims: list[int], outputs: str = "OUT", input: str = "", output: str = "") -> str:
    """Declares the input IN, and outputs of its type and shape."""
    declared = [tensor("output", name, datatype, dims, output) for name in outputs.split()]
    return tensor("input", "IN", datatype, dims, input) + "".join(declared)


def _reshape(*shape: int) -> str:
    return f"reshape {{ shape: {list(shape)} }}"


_OPTIONAL = "optional: true"
_BATCHES = "max_batch_size: 4\n"
_DECOUPLED = "model_transaction_policy { decoupled: true }\n"
_FOUR = _ends("FP32", [4])
_TWO = _ends("INT32", [2])
_REPORT = tensor("output", "OUT", "BYTES", [1])
_DESCRIBED = tensor("input", "IN", "INT32", [1]) + _REPORT
_SPARE = tensor("input", "SPARE", "FP32", [4], _OPTIONAL)
_PLAIN = "scores IN > OUT"

# Both servers load these.
SERVED = {
    "chain": _ensemble(_FOUR, "scores b > OUT", "scribble IN > a", "scribble a > b"),
    "nested": _ensemble(_FOUR, "chain IN=IN > OUT=a", "chain IN=a > OUT=OUT"),
    "fan": _ensemble(_ends("FP32", [4], "A B C"), "scribble IN > A", "scribble A > B", "scribble A > C"),
    "diamond": _ensemble(
        _ends("INT32", [4], "SUM OUT"),
        "trio A=IN B=IN > SUM=SUM PRODUCT=square",
        "trio A=square B=SUM > DIFFERENCE=OUT",
    ),
    "words": _ensemble(_ends("BYTES", [1]), "text IN > a", "text a > OUT"),
    "passed_through": _ensemble(_ends("FP32", [4], "IN OUT"), "scribble IN > OUT"),
    # Labels.
    "own_labels": _ensemble(_ends("FP32", [4], output='label_filename: "own.txt"'), _PLAIN),
    "empty_labels": _ensemble(_ends("FP32", [4], output='label_filename: "empty.txt"'), _PLAIN),
    "nested_labels": _ensemble(_FOUR, "own_labels IN=IN > OUT=OUT"),
    "earlier_labels": _ensemble(_FOUR, "scores IN > a", "vector a > OUT"),
    # Batches.
    "rows": _ensemble(_BATCHES + _FOUR, "batched IN > a", "batched a > OUT"),
    "rows_as_matrix": _ensemble(_BATCHES + _FOUR, "matrix IN > a", "batched a > OUT"),
    "rows_ending_in_matrix": _ensemble(_BATCHES + _FOUR, "matrix IN > OUT"),
    "row_as_vector": _ensemble(_BATCHES + _FOUR, "scores IN > OUT"),
    "vector_as_row": _ensemble(_FOUR, "batched IN > a", "scores a > b", "batched b > OUT"),
    "matrix_as_rows": _ensemble(_ends("FP32", [-1, 4]), "batched IN > OUT"),
    "fewer_rows": _ensemble("max_batch_size: 2\n" + _FOUR, "rows IN=IN > OUT=OUT"),
    # Reshaping.
    "step_reshapes": _ensemble(_FOUR, "folded IN > a", "folded a > OUT"),
    "step_takes_scalars": _ensemble(_BATCHES + _ends("FP32", [1]), "column IN > a", "column a > OUT"),
    "reshaped_input": _ensemble(
        tensor("input", "IN", "FP32", [4], _reshape(2, 2)) + tensor("output", "OUT", "FP32", [2, 2]), "matrix IN > OUT"
    ),
    "reshaped_output": _ensemble(
        tensor("input", "IN", "FP32", [4]) + tensor("output", "OUT", "FP32", [2, 2], _reshape(4)), _PLAIN
    ),
    "reshaped_rows": _ensemble(
        _BATCHES + _ends("FP32", [4], input=_reshape(2, 2), output=_reshape(2, 2)), "tiles IN > OUT"
    ),
    "reshaped_row": _ensemble(_BATCHES + _ends("FP32", [2, 2], input=_reshape(4), output=_reshape(4)), _PLAIN),
    "reshaped_any": _ensemble(
        _ends("FP32", [-1, 2, 2], input=_reshape(-1, 4), output=_reshape(-1, 4)), "batched IN > OUT"
    ),
    "reshaped_scalars": _ensemble(
        _BATCHES + _ends("FP32", [1], input="reshape {}", output="reshape {}"), "vector IN > OUT"
    ),
    # Optional inputs, and outputs that a step leaves out.
    "optional_to_optional": _ensemble(
        _ends("FP32", [4], "OUT SPARE_OUT", _OPTIONAL) + _SPARE, "either IN Y=SPARE > OUT Y_OUT=SPARE_OUT"
    ),
    "optional_to_required": _ensemble(
        _ends("FP32", [4], "OUT SPARE_OUT") + _SPARE, "scribble IN > OUT", "scribble SPARE > SPARE_OUT"
    ),
    "optional_to_required_to_optional": _ensemble(_FOUR + _SPARE, "scores SPARE > a", "either IN Y=a > OUT"),
    "optional_to_stream": _ensemble(_ends("INT32", [2], input=_OPTIONAL), "repeat IN > OUT"),
    "optional_nested": _ensemble(_FOUR + _SPARE, "optional_to_required IN=SPARE SPARE=IN > OUT=OUT"),
    "left_out_to_optional": _ensemble(_FOUR + _SPARE, "either SPARE > a", "either IN Y=a > OUT"),
    "left_out_to_required": _ensemble(_ends("FP32", [4], input=_OPTIONAL), "either IN > a", "scores a > OUT"),
    "optional_passed_through": _ensemble(
        _FOUR + _SPARE + tensor("output", "SPARE", "FP32", [4]), "either IN Y=SPARE > OUT"
    ),
    # Versions.
    "newest_step": _ensemble(_DESCRIBED, "describe IN > REPORT=OUT"),
    "older_step": _ensemble(_DESCRIBED, "describe:2 IN > REPORT=OUT"),
    "step_zero": _ensemble(_DESCRIBED, "zero:0 IN > REPORT=OUT"),
    "versioned": _ensemble(_FOUR + "version_policy { latest { num_versions: 2 } }", _PLAIN),
    "older_ensemble": _ensemble(_FOUR, "versioned:2 IN=IN > OUT=OUT"),
    # What steps are told, and their failures.
    "inspected": _ensemble(tensor("input", "IN", "FP32", [4]) + _REPORT, "scores IN > a", "inspect a > REPORT=OUT"),
    "inspected_nested": _ensemble(tensor("input", "IN", "FP32", [4]) + _REPORT, "inspected IN=IN > OUT=OUT"),
    "failing": _ensemble(_ends("BYTES", [1], "OUT FINE"), "fail IN > a", "text a > OUT", "text IN > FINE"),
    "narrowing": _ensemble(_ends("FP32", [-1]), "vector IN > a", "scores a > OUT"),
    "narrowed": _ensemble(
        tensor("input", "IN", "FP32", [-1]) + tensor("output", "OUT", "FP32", [4]), "vector IN > OUT"
    ),
    "lying": _ensemble(_FOUR, "liar IN > OUT"),
    "lied_to": _ensemble(_FOUR, "liar IN > a", "scores a > OUT"),
    # Decoupled steps.
    "streamed": _ensemble(_TWO, "pair IN > a", "repeat a > b", "pair b > OUT"),
    "streamed_declared": _ensemble(_TWO + _DECOUPLED, "repeat IN > OUT"),
    "streamed_denied": _ensemble(_TWO + "model_transaction_policy { decoupled: false }", "repeat IN > OUT"),
    "streamed_nested": _ensemble(_TWO, "streamed IN=IN > OUT=a", "pair a > OUT"),
    "streamed_fan": _ensemble(_ends("INT32", [2], "A B"), "repeat IN > a", "pair a > A", "both a Y=A > Y_OUT=B"),
    "only_declared_decoupled": _ensemble(_TWO + _DECOUPLED, "pair IN > OUT"),
    # Settings that change no result.
    "decorated": _ensemble(
        _ends("FP32", [4], input="allow_ragged_batch: true")
        + 'parameters { key: "k" value { string_value: "v" } } metric_tags { key: "k" value: "v" }\n'
        + 'default_model_filename: "none" cc_model_filenames { key: "7.5" value: "none" }\n'
        + "response_cache { enable: false } model_operations {}",
        _PLAIN,
    ),
    "image": _ensemble(
        _ends("FP32", [1, 2, 2], input="format: FORMAT_NCHW " + _reshape(4), output=_reshape(4)), _PLAIN
    ),
    "namespaced": _ensemble(_FOUR, _PLAIN).replace("model_version", 'model_namespace: "other" model_version'),
    "counted": _ensemble(_BATCHES + _FOUR, "batched IN > OUT"),
}

_WARMUP = 'model_warmup { batch_size: 1 inputs { key: "IN" value { data_type: TYPE_FP32 dims: 4 zero_data: true } } }'

# Only whether these load is compared.
DOUBTFUL = {
    "no_steps": _ensemble(_FOUR),
    "no_scheduling": 'platform: "ensemble"' + _FOUR,
    "no_platform": _ensemble(_FOUR, _PLAIN).replace('platform: "ensemble"', ""),
    "no_outputs": _ensemble(tensor("input", "IN", "FP32", [4]), _PLAIN),
    "no_output_map": _ensemble(_FOUR, _PLAIN, "scores IN >"),
    "no_input_map": _ensemble(_ends("FP32", [4], "OUT MORE"), _PLAIN, "either > MORE"),
    "no_model_name": _ensemble(_FOUR, _PLAIN).replace('model_name: "scores"', ""),
    "no_model_version": _ensemble(_FOUR, _PLAIN).replace("model_version: -1", ""),
    "no_directory": _ensemble(_FOUR, _PLAIN),
    "unknown_model": _ensemble(_FOUR, "absent IN > OUT"),
    "unknown_version": _ensemble(_FOUR, "scores:7 IN > OUT"),
    "negative_version": _ensemble(_FOUR, "scores:-2 IN > OUT"),
    "unserved_version": _ensemble(_DESCRIBED, "describe:1 IN > REPORT=OUT"),
    "unknown_step_input": _ensemble(_FOUR, "scores IN Z=IN > OUT"),
    "unknown_step_output": _ensemble(_FOUR, "scores IN > Z=OUT"),
    "unknown_tensor": _ensemble(_FOUR, _PLAIN, "scores typo > a"),
    "unmapped_step_input": _ensemble(_TWO, "both IN > OUT"),
    "unmade_output": _ensemble(_ends("FP32", [4], "OUT MORE"), _PLAIN),
    "unused_input": _ensemble(_FOUR + _SPARE, _PLAIN),
    "unused_tensor": _ensemble(_FOUR, "either IN > OUT Y_OUT=a"),
    "unused_step": _ensemble(_FOUR, _PLAIN, "scores IN > a"),
    "unused_stream": _ensemble(_TWO, "pair IN > OUT", "repeat IN > a"),
    "made_twice": _ensemble(_FOUR, _PLAIN, _PLAIN),
    "made_twice_by_one_step": _ensemble(_FOUR, "either IN > OUT Y_OUT=OUT"),
    "made_input": _ensemble(_FOUR, _PLAIN, "scores OUT > IN"),
    "repeated_key": _ensemble(_FOUR, "scores IN > a OUT"),
    "cycle": _ensemble(_TWO, "both IN Y=a > OUT", "pair OUT > a"),
    "itself": _ensemble(_FOUR, "itself IN=IN > OUT=OUT"),
    "other_datatype": _ensemble(_ends("FP64", [4]), _PLAIN),
    "other_size": _ensemble(_ends("FP32", [5]), _PLAIN),
    "other_rank": _ensemble(_ends("FP32", [2, 2]), _PLAIN),
    "other_reshape": _ensemble(_ends("FP32", [4], input=_reshape(2, 2)), _PLAIN),
    "impossible_reshape": _ensemble(_ends("FP32", [5], input=_reshape(4), output=_reshape(4)), _PLAIN),
    "model_view_of_reshape": _ensemble(_ends("FP32", [2, 2]), "folded IN > OUT"),
    "takers_disagree": _ensemble(
        tensor("input", "IN", "FP32", [-1]) + tensor("output", "A", "FP32", [4]) + tensor("output", "B", "FP32", [1]),
        "scores IN > A",
        "column IN > B",
    ),
    "more_rows": _ensemble("max_batch_size: 8\n" + _FOUR, "batched IN > OUT"),
    "negative_rows": _ensemble("max_batch_size: -1\n" + _FOUR, _PLAIN),
    "two_streams": _ensemble(_TWO, "repeat IN > a", "repeat IN > b", "both a Y=b > OUT"),
    "two_streamed_outputs": _ensemble(_ends("INT32", [2], "A B"), "repeat IN > A", "repeat IN > B"),
    "stream_of_streams": _ensemble(_TWO, "repeat IN > a", "repeat a > OUT"),
    "stream_meets_input": _ensemble(_TWO, "repeat IN > a", "both a Y=IN > OUT"),
    "stream_beside_output": _ensemble(_ends("INT32", [2], "A B"), "repeat IN > A", "pair IN > B"),
    "missing_labels": _ensemble(_ends("FP32", [4], output='label_filename: "absent.txt"'), _PLAIN),
    "with_backend": _ensemble(_FOUR + 'backend: "python"', _PLAIN),
    "with_instances": _ensemble(_FOUR + "instance_group { kind: KIND_CPU }", _PLAIN),
    "with_dynamic_batching": _ensemble(_BATCHES + _FOUR + "dynamic_batching {}", "batched IN > OUT"),
    "with_sequence_batching": _ensemble(_FOUR + "sequence_batching {}", _PLAIN),
    "with_optimization": _ensemble(_FOUR + "optimization { priority: PRIORITY_MAX }", _PLAIN),
    "with_warmup": _ensemble(_FOUR + _WARMUP, _PLAIN),
    "with_cache": _ensemble(_FOUR + "response_cache { enable: true }", _PLAIN),
    "with_runtime": _ensemble(_FOUR + 'runtime: "model.py"', _PLAIN),
    "with_agent": _ensemble(_FOUR + 'model_repository_agents { agents { name: "absent" } }', _PLAIN),
    "with_shape_tensor": _ensemble(_ends("INT32", [2], input="is_shape_tensor: true"), "pair IN > OUT"),
    "with_non_linear_format": _ensemble(_ends("FP32", [4], input="is_non_linear_format_io: true"), _PLAIN),
    "with_flat_image": _ensemble(_ends("FP32", [4], input="format: FORMAT_NHWC"), _PLAIN),
    "with_batch_input": _ensemble(
        _BATCHES + _FOUR + 'batch_input { target_name: "N" data_type: TYPE_FP32 source_input: "IN" }',
        "batched IN > OUT",
    ),
    "with_batch_output": _ensemble(
        _BATCHES + _FOUR + 'batch_output { target_name: "OUT" source_input: "IN" }', "batched IN > OUT"
    ),
    "with_metrics": _ensemble(_FOUR + "model_metrics {}", _PLAIN),
    "with_inflight_limit": _ensemble(_FOUR, _PLAIN, scheduling="max_inflight_requests: 1"),
}


def write(repository: Path) -> None:
    for name, config in (SERVED | DOUBTFUL).items():
        folder = repository / name
        folder.mkdir()
        if name != "no_directory":
            for version in models.versions(config):
                (folder / version).mkdir()
        (folder / "config.pbtxt").write_text(f'name: "{name}"\n{config}')
        (folder / "own.txt").write_text("one\ntwo\n")
        (folder / "empty.txt").touch()
