"""What the runtimes share: a batch of requests becomes one run."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from .._base.errors import Code, Error, invalid
from .._triton.exchange import Exchange
from .._triton.messages import InferenceResponse, TritonError
from .._triton.requests import InferenceRequest
from .._triton.tensors import Tensor
from .._values.datatypes import Array
from .batching import Arrays, Batching
from .settings import Settings
from .signature import Signature


class RuntimeModel(ABC):
    """A TritonPythonModel. Its constructor loads the model."""

    # Whether the requests of a failed batch may run again one by one, so that a bad request fails alone.
    may_run_again = True

    def __init__(self, settings: Settings) -> None:
        self.signature = Signature(settings.config)
        self._name: str = settings.config["name"]
        self._batching = Batching(settings.config)

    @abstractmethod
    def run(self, inputs: Arrays, names: list[str], lone: Exchange | None) -> list[Array]:
        """Returns the named outputs, or raises an `Error`. `lone` is given for a batch of one request."""

    def execute(self, requests: list[InferenceRequest]) -> list[InferenceResponse]:
        try:
            return [self._answer_one(requests[0])] if len(requests) == 1 else self._answer_many(requests)
        except Error as error:
            code = TritonError.INVALID_ARG if error._code == Code.INVALID_ARGUMENT else TritonError.INTERNAL
            failure = InferenceResponse(error=TritonError(f"model {self._name!r}: {error}", code))
        if len(requests) == 1 or not self.may_run_again:
            return [failure] * len(requests)
        return [self.execute([request])[0] for request in requests]

    def _answer_one(self, request: InferenceRequest) -> InferenceResponse:
        exchange: Any = request._exchange  # only a request that a model has made has no Exchange
        inputs, names = _arrays_of(request), self._outputs_for(request)
        if self._batching.is_plain:
            outputs = self.run(inputs, names, exchange)
        else:
            outputs = self.run(self._batching.join([inputs]), names, exchange)
            outputs = [self._batching.split(name, outputs[index], [inputs])[0] for index, name in enumerate(names)]
        response = InferenceResponse()
        response._tensors += map(Tensor._wrap, names, outputs)
        return response

    def _answer_many(self, requests: list[InferenceRequest]) -> list[InferenceResponse]:
        batch = [_arrays_of(request) for request in requests]
        names = list(dict.fromkeys(name for request in requests for name in self._outputs_for(request)))
        responses = [InferenceResponse() for _ in requests]
        for name, output in zip(names, self.run(self._batching.join(batch), names, None), strict=True):
            # A part that its request did not ask for is dropped, untouched, when the reply is made.
            for response, part in zip(responses, self._batching.split(name, output, batch), strict=True):
                response._tensors.append(Tensor._wrap(name, part))
        return responses

    def _outputs_for(self, request: InferenceRequest) -> list[str]:
        names = list(request._exchange.wanted())
        for name in self.signature.state_outputs:
            if name not in names:
                names.append(name)
        return names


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
