"""Call and serve models in other processes on this host, through shared memory.

`model` turns a function over NumPy arrays into a model, and `connect` returns a
handle that calls one. Either side may be written in Go instead.
"""

from . import _express
from ._backend import Model, connect
from ._call import Call
from ._conn import Response
from ._errors import Error
from ._spec import Spec
from ._stub import Stub, model

__all__ = ["Call", "Error", "Model", "Response", "Spec", "Stub", "connect", "model"]

if _express.express:
    _express.express.start()
