"""The ensemble's three steps in one process, with the models' own code, for comparison."""

import runpy
from pathlib import Path
from typing import Any

import onnxruntime


class InProcess:
    def __init__(self, repository: Path, threads: int) -> None:
        self._tokenize = runpy.run_path(str(repository / "tokenize/1/tokens.py"))["Tokenize"]()
        self._pool = runpy.run_path(str(repository / "pool/1/pooling.py"))["pool"]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self._session = onnxruntime.InferenceSession(repository / "encode/1/model.onnx", options)

    def embed(self, sentences: list[str]) -> Any:
        tokens = self._tokenize(sentences)
        (states,) = self._session.run(["last_hidden_state"], tokens)
        return self._pool(states, tokens["attention_mask"])
