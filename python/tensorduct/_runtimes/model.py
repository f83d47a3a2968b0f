"""What the runtimes share: a batch of requests becomes one run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from .. import _core
from .._base.errors import Code, Error, invalid
from .._triton.messages import InferenceResponse, TritonError
from .._triton.requests import InferenceRequest
from .._triton.tensors import Tensor
from .._values.datatypes import Array
from .batching import Arrays, Batching
from .settings import Settings
from .signature import Signature

# Takes a shape and a dtype, and returns an array that can be sent with no copy, if there is a caller to send it to.
Allocate: TypeAlias = Callable[[tuple[int, ...], Any], Array | None]


class RuntimeModel(ABC):
    """A TritonPythonModel. Its constructor loads the model."""

    # Whether the requests of a failed batch may run again one by one, so that a bad request fails alone.
    may_run_again = True

    def __init__(self, settings: Settings) -> None:
        config = settings.config
        self.signature = Signature(config)
        self._name: str = config["name"]
        self._outputs = [tensor["name"] for tensor in config["output"]]
        self._batching = Batching(config)

    @abstractmethod
    def run(self, inputs: Arrays, names: list[str], allocate: Allocate | None) -> list[Array]:
        """Returns the named outputs, or raises an `Error`. `allocate` is given for a batch of one request."""

    def execute(self, requests: list[InferenceRequest]) -> list[InferenceResponse]:
        try:
            return [self._answer_one(requests[0])] if len(requests) == 1 else self._answer_many(requests)
        except Error as error:
            code = TritonError.INVALID_ARG if error._code == Code.INVALID_ARGUMENT else TritonError.INTERNAL
            failure = InferenceResponse(error=TritonError(self._describe(error), code))
        if len(requests) == 1 or not self.may_run_again:
            return [failure] * len(requests)
        return [self.execute([request])[0] for request in requests]

    def answer_job(self, job: _core.Job) -> None:
        """Is `execute` for a lone call with no reshape and no sequence, less the cost of Triton's objects."""
        try:
            # Nothing here holds an output when it is sent, so none needs a copy.
            names = list(filter(job.wants, self._outputs))
            job.prepare(self._run_alone(job.take_inputs(), names, job.empty)).send(True)
        except Error as error:
            job.fail(*Error(error._code, self._describe(error))._for_caller())
        except Exception as error:
            job.fail(*Error(Code.INTERNAL, self._describe(repr(error)))._for_caller())

    def _describe(self, error: object) -> str:
        return f"model {self._name!r}: {error}"

    def _run_alone(self, inputs: Arrays, names: list[str], allocate: Allocate) -> Arrays:
        outputs = self.run(self._batching.join_one(inputs), names, allocate)
        return self._batching.split_one(names, outputs, inputs)

    def _answer_one(self, request: InferenceRequest) -> InferenceResponse:
        exchange: Any = request._exchange  # only a request that a model has made has no Exchange
        outputs = self._run_alone(_arrays_of(request), self._with_states(exchange.wanted()), exchange.empty)
        return InferenceResponse([Tensor._wrap(name, array) for name, array in outputs.items()])

    def _answer_many(self, requests: list[InferenceRequest]) -> list[InferenceResponse]:
        batch = [_arrays_of(request) for request in requests]
        names = self._with_states(name for request in requests for name in request._exchange.wanted())
        outputs = self.run(self._batching.join(batch), names, None)
        parts = {name: self._batching.split(name, output, batch) for name, output in zip(names, outputs, strict=True)}
        # A part that its request did not ask for is dropped, untouched, when the reply is made.
        return [
            InferenceResponse([Tensor._wrap(name, parts[name][index]) for name in names]) for index in range(len(batch))
        ]

    def _with_states(self, wanted: Iterable[str]) -> list[str]:
        return list(dict.fromkeys([*wanted, *self.signature.state_outputs]))


def _arrays_of(request: InferenceRequest) -> Arrays:
    return {name: tensor._array for name, tensor in request._inputs.items()}


def decode_text(name: str, array: Array) -> Array:
    """Both runtimes take strings as `str`."""
    try:
        return np.array([element.decode() for element in array.flat], object).reshape(array.shape)
    except UnicodeDecodeError as error:
        raise invalid(f"input {name!r} is not UTF-8 text: {error}") from None


def encode_text(array: Array) -> Array:
    return np.array([element.encode() for element in array.flat], object).reshape(array.shape)
