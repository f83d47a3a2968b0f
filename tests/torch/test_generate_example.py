"""The example that streams a language model's tokens, with the real model and curl."""

import json
import re
import subprocess
import sys
from pathlib import Path

from transformers import AutoModelForCausalLM, AutoTokenizer

EXAMPLE = Path(__file__).parents[2] / "examples" / "generate"
NAME = "distilbert/distilgpt2"


def test_the_stream_is_the_text_that_the_model_writes_in_process(repository):
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    prompt = tokenizer("The sea is", return_tensors="pt")
    tokens = AutoModelForCausalLM.from_pretrained(NAME).generate(**prompt, max_new_tokens=20, do_sample=False)
    repository.root = EXAMPLE / "models"
    repository.serve("writer", "--allow-http=true", "--http-port=0", "--python", sys.executable)
    address = re.search(r"door=http address=(\S+)", repository.log())[1]

    def curl(body):
        url = f"{address}/v2/models/writer/generate_stream"
        return subprocess.run(["curl", "-sN", url, "-d", body], capture_output=True, text=True, check=True).stdout

    events = [json.loads(line.removeprefix("data: ")) for line in curl('{"prompt": "The sea is"}').splitlines() if line]
    assert len(events) == 20
    assert "The sea is" + "".join(event["text"] for event in events) == tokenizer.decode(tokens[0])
    body, shown = re.search(r"-d '(.*?)'\n(.*?)```", (EXAMPLE / "README.md").read_text(), re.DOTALL).groups()
    assert curl(body) == shown + "\n"
