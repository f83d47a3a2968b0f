"""Shared memory whose life is that of the arrays over it.

Python's own reference counts do the work: an array holds its `View`, a view or a lease holds
its `Buffer`, and a buffer that nothing holds goes back where it came from.
"""

import mmap
import os
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _fork
from ._datatypes import Array, DType
from ._shm import Segment, libc

_MADV_POPULATE_WRITE = 23


class Buffer:
    """A block of our own heap, or a range that a peer has lent."""

    __slots__ = ("abandoned", "forks", "give_back", "lease", "lender", "loans", "segment", "views")

    def __init__(
        self, segment: Segment, give_back: Callable[[bool], None], lender: object = None, lease: int = 0
    ) -> None:
        self.segment = segment
        self.give_back = give_back
        self.lender = lender  # the link, if it is borrowed
        self.lease = lease
        self.views = 0
        self.loans = 0  # leases that we have granted on it
        self.abandoned = False  # a peer that is out of reach may still use it
        self.forks = _fork.forks[0]

    def out_of_reach(self, forks: list[int] = _fork.forks) -> bool:  # bound early, for the interpreter's exit
        """Reports whether a lost peer or a forked child may be using the memory."""
        return self.abandoned or self.forks != forks[0]

    def __del__(self) -> None:
        self.give_back(self.out_of_reach())


class View:
    """The base of arrays over a buffer."""

    __slots__ = ("__array_interface__", "address", "buffer", "donated", "shared")
    __array_interface__: dict[str, Any]

    def __init__(self, buffer: Buffer, offset: int, shared: bool) -> None:
        self.buffer = buffer
        self.address = buffer.segment.address + offset
        self.shared = shared  # others can see it, so it is read-only
        self.donated = False
        buffer.views += 1

    def array(self, shape: tuple[int, ...], dtype: DType) -> Array:
        return _expose(self, self.shared, shape, dtype)

    def __del__(self) -> None:
        if not self.donated:
            self.buffer.views -= 1


class PrivateView:
    """The base of arrays over a copy-on-write mapping of a buffer, which a model may write to."""

    __slots__ = ("__array_interface__", "__weakref__", "_buffer", "_size", "_start", "address")
    __array_interface__: dict[str, Any]

    def __init__(self, buffer: Buffer, offset: int, size: int) -> None:
        skew = offset % mmap.PAGESIZE
        self._start = self._size = 0
        self._start = buffer.segment.map_private(offset - skew, skew + size)
        self._size = skew + size
        self._buffer: Buffer | None = buffer
        self.address = self._start + skew
        _private_views.add(self)

    def array(self, shape: tuple[int, ...], dtype: DType) -> Array:
        return _expose(self, False, shape, dtype)

    def detach(self) -> None:
        """Becomes a real copy, so that the owner's later writes do not show, and lets go of the buffer."""
        if self._buffer is not None and libc.madvise(self._start, self._size, _MADV_POPULATE_WRITE) == 0:
            self._buffer = None

    def __del__(self, unmap: Any = libc.munmap) -> None:  # bound early, for the interpreter's exit
        if self._size:
            unmap(self._start, self._size)


_private_views: "weakref.WeakSet[PrivateView]" = weakref.WeakSet()


def _detach_all() -> None:
    """A forked child cannot learn when the owner may write again."""
    for view in list(_private_views):
        view.detach()


os.register_at_fork(before=_detach_all)


def _expose(base: View | PrivateView, read_only: bool, shape: tuple[int, ...], dtype: DType) -> Array:
    opaque = dtype.kind == "V"  # BF16, which the array interface has no name for
    typestr = "u2" if opaque else dtype.str
    base.__array_interface__ = {"version": 3, "data": (base.address, read_only), "shape": shape, "typestr": typestr}
    array = np.asarray(base)
    return array.view(dtype) if opaque else array


def locate(array: Array) -> tuple[View, int] | None:
    """Returns the view that an array lies in and its offset in the segment, if it can go by reference."""
    base: Any = array.base
    direct = type(base) is View
    while isinstance(base, np.ndarray):
        base = base.base
    if type(base) is not View or not array.flags.c_contiguous:
        return None
    offset = (base.address if direct else array.ctypes.data) - base.buffer.segment.address
    return None if offset % array.itemsize else (base, offset)
