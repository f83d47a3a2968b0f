from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Padding, Tokenizer, Truncation

MOST_TOKENS = 256  # the model was trained on no more
# Only requests of one shape share a batch, so sentences are padded to a few lengths.
LENGTH_STEP = 32


class Tokenize:
    def __init__(self) -> None:
        tokenizer = Tokenizer.from_file(str(Path(__file__).with_name("tokenizer.json")))
        tokenizer.truncation = Truncation(MOST_TOKENS)
        tokenizer.padding = Padding(pad_to_multiple_of=LENGTH_STEP)
        self._tokenizer = tokenizer.compile()

    def __call__(self, sentences: list[str]) -> dict[str, Any]:
        encodings = self._tokenizer.encode_batch(sentences)
        return {
            "input_ids": np.array([encoding.ids for encoding in encodings], np.int64),
            "attention_mask": np.array([encoding.attention_mask for encoding in encodings], np.int64),
            "token_type_ids": np.array([encoding.type_ids for encoding in encodings], np.int64),
        }
