"""Fetches all-MiniLM-L6-v2 from Hugging Face, and puts its files where the models need them."""

import shutil
import sys
from pathlib import Path

from huggingface_hub import hf_hub_download

MODEL = "Xenova/all-MiniLM-L6-v2"
PLACES = {"onnx/model.onnx": "encode/1/model.onnx", "tokenizer.json": "tokenize/1/tokenizer.json"}


def download(repository: Path) -> None:
    for name, place in PLACES.items():
        (repository / place).parent.mkdir(exist_ok=True)
        shutil.copyfile(hf_hub_download(MODEL, name), repository / place)


if __name__ == "__main__":
    download(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).with_name("models"))
