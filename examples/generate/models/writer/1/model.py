"""Continues a prompt with a language model's likeliest tokens, and sends each as it is made."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import triton_python_backend_utils as pb_utils
from transformers import AutoModelForCausalLM, AutoTokenizer

DEFAULT_TOKENS = 20


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        name = json.loads(args["model_config"])["parameters"]["model"]["string_value"]
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.model = AutoModelForCausalLM.from_pretrained(name)

    def execute(self, requests: list[Any]) -> None:
        for request in requests:
            sender = request.get_response_sender()
            prompt = pb_utils.get_input_tensor_by_name(request, "prompt").as_numpy()[0].decode()
            limit = pb_utils.get_input_tensor_by_name(request, "max_tokens")
            for text in self.write(prompt, DEFAULT_TOKENS if limit is None else int(limit.as_numpy()[0])):
                if sender.is_cancelled():  # the client has left
                    break
                sender.send(pb_utils.InferenceResponse([pb_utils.Tensor("text", np.array([text], object))]))
            sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)

    def write(self, prompt: str, limit: int) -> Iterator[str]:
        fed = self.tokenizer.encode(prompt) or [self.tokenizer.bos_token_id]
        cache, unsent = None, []
        for _ in range(min(limit, self.model.config.max_position_embeddings - len(fed))):
            with torch.inference_mode():
                step = self.model(torch.tensor([fed]), past_key_values=cache, use_cache=True)
            cache, fed = step.past_key_values, [int(step.logits[0, -1].argmax())]
            if fed == [self.tokenizer.eos_token_id]:
                return
            unsent += fed
            text = self.tokenizer.decode(unsent)
            if not text.endswith("\N{REPLACEMENT CHARACTER}"):  # a character may take several tokens
                unsent = []
                yield text
