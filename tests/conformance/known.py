"""The intended differences from Triton. docs/conformance.md gives the reason for each id."""

_OK = "200|'OK'"
_REFUSED = "400|'INVALID_ARGUMENT'|'ERROR_MESSAGE'"
_INTERNAL = "500|'INTERNAL'"
_TOLERATED = (
    "no_(outputs|input_map|model_version|directory)|negative_version|unused_(input|tensor|step|stream)"
    "|two_streamed_outputs|stream_(meets_input|beside_output)"
    "|with_(optimization|warmup|shape_tensor|non_linear_format|flat_image)"
)
_MISPRUNED = (
    r"fan outputs \[('.'|'B', 'C')\]|diamond outputs \['SUM'\]|passed_through outputs \['OUT'\]"
    r"|optional_to_required given \['IN'.*\] outputs \['OUT'\]|optional_nested given .*'SPARE'\]"
)
_NO_SEQUENCE = r"{('sequence_(id|start|end)': (0|False|{'\w+': ('0'|False)})(, )?){3}}"

# An id, then regular expressions for the whole of a case's name, the field, Triton's value and ours.
# Every row must match some difference.
KNOWN: list[tuple[str, str, str, str, str]] = [
    ("json-halves", r"(echo|arithmetic) (FP|BF)16 \[json.*", "status", "400", "200"),
    ("json-doubles", r"long doubles \[json\]", "exact", "False", "True"),
    ("json-bytes", "BYTES not UTF-8 as JSON .*", "status", "200", "400"),
    ("binary-default", "binary_data_output with listed outputs .*", "outputs.SUM.parameters", "absent", ".*: 16}"),
    ("integer-range", "bad range .*", "status", _OK, _REFUSED),
    ("client-errors", "bad (range|element|JSON|shape|data) .*", "status", "500", "400"),
    ("client-errors", "bad (classification|parameter type|(in|out)put region negative) .*", "status", "500", "400"),
    ("client-errors", "bad (output region small|register missing key) .*", "status", _INTERNAL, _REFUSED),
    ("client-errors", "bad load (with a config|of an unknown model) .*", "status", _INTERNAL, _REFUSED),
    ("malformed", "bad (encoding gzip|JSON empty|header length x|contents extra) .*", "status", _OK, _REFUSED),
    ("repeated-output", "bad output repeated .*", "status", _OK, _REFUSED),
    ("doors-agree", r"bad top 0 .* \[(typed|raw|stream)\]", "status", _REFUSED, "'OK'"),
    ("doors-agree", "bad version not a number .*", "status", "'INVALID_ARGUMENT'", "'NOT_FOUND'"),
    ("statistics-not-found", r"bad statistics \[.*", "status", _REFUSED, "404|'NOT_FOUND'"),
    ("final-on-error", r"bad .* \[stream\]|stream outlives an error", ".*triton_final_response", "absent", ".*True}"),
    ("final-version", "decoupled . end [03] flag True", r"replies\..*\.model_version", "absent", "'1'"),
    ("stream-status", "bad stream with triton_grpc_error", "status", "'OK'", "'NOT_FOUND'"),
    (
        "health-bodies",
        r"(health|(ensemble |scheduling )?ready of) .* \[http\]",
        "body",
        "absent",
        "{.*'(live|ready)': True}",
    ),
    ("identity", "server metadata .*", r"body\.(name|version)", "'.+'", "'.+'"),
    ("extensions", "server metadata .*", "body.extensions.(cuda_.*|trace)", "True", "absent"),
    ("extensions", "trace settings .*", "status", _OK, "501|'UNIMPLEMENTED'"),
    ("failed-calls", "statistics of fail .*", r"body.model_stats.0.inference_(count|stats\..*)", ".*", ".*"),
    ("failed-calls", "metrics", 'samples.nv_inference_(count|request_success){model="(fail|repeat)".*', ".*", ".*"),
    ("failed-calls", "metrics", 'samples.*failure{model="(fail|repeat)",reason="(BACKEND|OTHER)".*', ".*", "[1-9].*"),
    ("failed-calls", "statistics of fail .*", r".*batch_stats.0.compute_(in|out)put.ns", "True", "False|absent"),
    ("no-wait", "(statistics of counted .*|ensemble counted statistics)", ".*queue.ns", "True", "False|absent"),
    ("client-errors", "bad scheduling sequence start not a bool .*", "status", "500", "400"),
    ("step-times", "scheduling statistics of a step", r"step\..*\.compute_(in|out)put.ns", "True", "False"),
    ("sequence-texts", "bad scheduling sequence text for a number .*", "status", _OK, _REFUSED),
    ("sequence-texts", "scheduling text as a control", "status", "400", "200"),
    ("region-offset", "register unaligned .*", "status", _REFUSED, _OK),
    ("reload", "call after load again .*", r"outputs.X_OUT.data.\d", r"2\.0", r"1\.0"),
    ("ensemble-loads", f"ensemble ({_TOLERATED}) load", "loads", "False", "True"),
    ("ensemble-overwrites", "ensemble made_input load", "loads", "True", "False"),
    ("ensemble-newer", "ensemble with_(metrics|inflight_limit) load", "loads", "False", "True"),
    (
        "ensemble-newer",
        "(ensemble|scheduling) config of .*",
        "body.ensemble_scheduling.max_inflight_requests",
        "absent",
        "0",
    ),
    ("ensemble-pruning", f"(bad )?ensemble ({_MISPRUNED}) .*", "status", _REFUSED, _OK),
    ("ensemble-required", r"bad ensemble optional_to_required given \['SPARE'\] .*", "status", _OK, _REFUSED),
    ("ensemble-left-out", "bad ensemble left_out_to_required .*", "status", _REFUSED, _INTERNAL),
    ("ensemble-sequence", "(bad )?ensemble .*", "parameters", _NO_SEQUENCE, "absent"),
    ("ensemble-sequence", "(bad )?ensemble .*", "parameters.sequence_(id|start|end)", ".*('0'|False)}", "absent"),
    (
        "ensemble-declared",
        "ensemble config of only_declared_decoupled .*",
        ".*policy.decoupled",
        "False|absent",
        "True",
    ),
    ("ensemble-declared", "bad ensemble only_declared_decoupled unary .*", "status", _OK, "501|'UNIMPLEMENTED'"),
]
