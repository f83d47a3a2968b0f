"""The config that a model's auto_complete_config fills in."""

import json
from typing import Any

from .._values.datatypes import NAMES

_TYPES = {"TYPE_STRING" if name == "BYTES" else f"TYPE_{name}" for name in NAMES.values()}


class ModelConfig:
    """What conflicts with config.pbtxt raises ValueError. Models use `_model_config` too, so it has Triton's name."""

    def __init__(self, model_config: str) -> None:
        self._model_config: dict[str, Any] = json.loads(model_config)

    def __str__(self) -> str:
        return json.dumps(self._model_config)

    def as_dict(self) -> dict[str, Any]:
        return self._model_config

    def set_max_batch_size(self, max_batch_size: int) -> None:
        if max_batch_size < self._model_config["max_batch_size"]:
            raise ValueError(
                f"max_batch_size {max_batch_size} is below the configured {self._model_config['max_batch_size']}"
            )
        self._model_config["max_batch_size"] = max_batch_size

    def set_dynamic_batching(self) -> None:
        self._model_config.setdefault("dynamic_batching", {})

    def set_model_transaction_policy(self, transaction_policy_dict: dict[str, Any]) -> None:
        if unknown := transaction_policy_dict.keys() - {"decoupled"}:
            raise ValueError(f"a transaction policy has only 'decoupled', not {sorted(unknown)}")
        policy = self._model_config.setdefault("model_transaction_policy", {})
        for key, value in transaction_policy_dict.items():
            if policy.setdefault(key, value) != value:
                raise ValueError(f"decoupled is {value}, but the config has {policy[key]}")

    def add_input(self, input: dict[str, Any]) -> None:
        self._add("input", input, {"optional"})

    def add_output(self, output: dict[str, Any]) -> None:
        self._add("output", output, set())

    def _add(self, noun: str, tensor: dict[str, Any], optional_keys: set[str]) -> None:
        keys = {"name", "data_type", "dims"}
        if not keys <= tensor.keys() <= keys | optional_keys:
            raise ValueError(
                f"an {noun} has the keys {sorted(tensor)}; it needs {sorted(keys)} and may have {sorted(optional_keys)}"
            )
        if tensor["data_type"] not in _TYPES:
            raise ValueError(
                f"{noun} {tensor['name']!r} has data_type {tensor['data_type']!r}, which is none of {sorted(_TYPES)}"
            )
        tensor = {**tensor, "dims": [int(dim) for dim in tensor["dims"]]}
        existing = next((other for other in self._model_config[noun] if other["name"] == tensor["name"]), None)
        if existing is None:
            self._model_config[noun].append(tensor)
            return
        for key, unset in (("data_type", "TYPE_INVALID"), ("dims", []), ("optional", False)):
            if key in tensor and existing.get(key, unset) not in (unset, tensor[key]):
                raise ValueError(
                    f"{noun} {tensor['name']!r} has {key} {tensor[key]}, but the config has {existing[key]}"
                )
        existing.update(tensor)
