"""Prints how alike the first sentence is to each of the others: client.py SENTENCE SENTENCE..."""

import sys
from typing import Any

import numpy as np
import tritonclient.grpc


def embed(client: Any, sentences: list[str]) -> Any:
    text = tritonclient.grpc.InferInput("text", [len(sentences), 1], "BYTES")
    text.set_data_from_numpy(np.array([[sentence.encode()] for sentence in sentences], object))
    return client.infer("embed", [text]).as_numpy("embedding")


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    with tritonclient.grpc.InferenceServerClient("127.0.0.1:8001") as connection:
        first, *others = embed(connection, sys.argv[1:])
    for sentence, embedding in zip(sys.argv[2:], others, strict=True):
        print(f"{first @ embedding:5.2f}  {sentence}")
