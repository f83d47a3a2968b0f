"""Shared memory whose life is that of the arrays over it.

Python's own reference counts do the work: an array holds its `View`, a view or a lease holds
its `Buffer`, and a buffer that nothing holds goes back where it came from.
"""

from typing import Any, Protocol

import numpy as np

from . import _fork
from ._datatypes import Array, DType
from ._regions import Region
from ._shm import Segment


class Owner(Protocol):
    def take_back(self, token: Any, size: int, abandon: bool) -> None:
        """A finalizer calls it."""


class Buffer:
    """A block of an endpoint's own heap, or a range that a link has borrowed under a lease's id."""

    __slots__ = ("abandoned", "forks", "loans", "owner", "retained", "segment", "size", "token", "views")

    def __init__(self, segment: Segment | Region, owner: Owner, token: Any, size: int) -> None:
        self.segment = segment
        self.owner = owner
        self.token = token  # the block, or the id
        self.size = size
        self.views = 0
        self.loans = 0  # tensors in it that are prepared for sending, lent, or returned to its lender
        self.abandoned = False  # a peer that is out of reach may still use it
        self.retained = False  # its lender may rewrite it once the call has ended
        self.forks = _fork.forks[0]

    def out_of_reach(self, forks: list[int] = _fork.forks) -> bool:  # bound early, for the interpreter's exit
        """Reports whether a lost peer or a forked child may be using the memory."""
        return self.abandoned or self.forks != forks[0]

    def __del__(self) -> None:
        self.owner.take_back(self.token, self.size, self.out_of_reach())


class ArrayBase:
    """What NumPy makes arrays from, and keeps as their base."""

    __slots__ = ("__array_interface__", "address", "shared")
    __array_interface__: dict[str, Any]
    address: int
    shared: bool  # others can see it, so it is read-only

    def array(self, shape: tuple[int, ...], dtype: DType) -> Array:
        if dtype.kind == "V":  # BF16, which the array interface has no name for
            return self.array(shape, np.dtype(np.uint16)).view(dtype)
        data = self.address, self.shared
        self.__array_interface__ = {"version": 3, "data": data, "shape": shape, "typestr": dtype.str}
        return np.asarray(self)


class View(ArrayBase):
    """The base of arrays over a buffer."""

    __slots__ = ("buffer", "donated", "offset")

    def __init__(self, buffer: Buffer, offset: int, shared: bool) -> None:
        self.buffer = buffer
        self.address = buffer.segment.address + offset
        self.offset = offset
        self.shared = shared
        self.donated = False
        buffer.views += 1

    def __del__(self) -> None:
        if not self.donated:
            self.buffer.views -= 1
