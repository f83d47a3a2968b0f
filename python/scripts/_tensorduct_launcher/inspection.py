"""The side of `tensorduct check` that reads an ONNX or TorchScript model. It runs no code of the model's."""

import json
import sys

from .launch import load_api, refusal


def inspect() -> None:
    """Reads a job from standard input, and prints the answer that a load would give."""
    job = json.load(sys.stdin)
    reason = refusal(job)
    if reason:
        print(json.dumps({"error": reason}))
        return
    load_api()
    from tensorduct import Error, _runtimes

    try:
        print(json.dumps({"config": _runtimes.inspect(job)}))
    except Error as error:
        print(json.dumps({"error": str(error)}))
