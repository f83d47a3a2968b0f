"""What a call returns."""

from collections.abc import Mapping
from types import MappingProxyType

from .._base.errors import Error
from .._base.settings import Param
from .._values.datatypes import Array


class Response(dict[str, Array]):
    """The outputs by name. Each array is valid for as long as Python holds it."""

    params: Mapping[str, Param] = MappingProxyType({})
    """The response parameters."""

    error: Error | None = None
    """What a decoupled model has sent in place of outputs, if the handle was opened with `error_responses`."""
