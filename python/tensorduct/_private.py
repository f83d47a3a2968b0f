"""A model's own view of a tensor that its caller can see too."""

import functools
import mmap
import os
import weakref
from typing import Any

import numpy as np

from ._buffers import ArrayBase, Buffer, View
from ._datatypes import Array
from ._regions import Region
from ._shm import Mapping, Segment

# Of an entry in /proc/self/pagemap.
_PRESENT_OR_SWAPPED, _FILE_PAGE = np.uint64(3 << 62), np.uint64(1 << 61)


class PrivateView(ArrayBase):
    """The base of arrays over a copy-on-write mapping of a buffer. Only a region's can be read-only."""

    __slots__ = ("__weakref__", "_buffer", "_mapping", "_offset")

    def __init__(self, buffer: Buffer, offset: int, size: int, read_only: bool) -> None:
        self._buffer: Buffer | None = None
        skew = offset % mmap.PAGESIZE
        self._offset = offset - skew
        self._mapping = buffer.segment.map(self._offset, skew + size, writable=not read_only)
        self._buffer, self.shared = buffer, read_only
        self.address = self._mapping.start + skew
        _views.add(self)

    def source(self) -> View | None:
        """Returns a view of the buffer that starts where this one does, if they are known to be the same."""
        buffer = self._buffer
        if buffer is None or not (self.shared or (_can_tell() and not _written(self._mapping))):
            return None
        return View(buffer, self._offset + self.address - self._mapping.start, True)

    def detach(self) -> None:
        """Becomes a real copy, so that the owner's later writes do not show, and lets go of the buffer."""
        buffer = self._buffer
        # Truncating a file takes away even the pages that were copied on a write.
        if buffer is not None and (self._mapping.move() if type(buffer.segment) is Region else self._mapping.copy()):
            self._buffer = None

    def __del__(self, region: type[Region] = Region) -> None:  # bound early, for the interpreter's exit
        if self._buffer is not None and self.shared and isinstance(self._buffer.segment, region):
            self._buffer.segment.spare(self._offset, self._mapping)


def locate(array: Array) -> tuple[View, int] | None:
    """Returns a view of the buffer that an array lies in, and its offset in the segment, if it can go by reference."""
    base: Any = array.base
    if type(base) is View:  # the very array that the view made, though its shape can be assigned
        return (base, base.offset) if array.flags.c_contiguous and not base.offset % array.itemsize else None
    while isinstance(base, np.ndarray):
        base = base.base
    view = base if type(base) is View else base.source() if type(base) is PrivateView else None
    if view is None or not array.flags.c_contiguous:
        return None
    offset = view.offset + array.ctypes.data - base.address
    return None if offset % array.itemsize else (view, offset)


def _written(mapping: Mapping) -> bool:
    """Reports whether any page is this process's own, and no longer the file's."""
    size = -(-mapping.size // mmap.PAGESIZE) * 8
    entries = np.frombuffer(os.pread(_page_map(), size, mapping.start // mmap.PAGESIZE * 8), np.uint64)
    return entries.nbytes != size or bool(((entries & _PRESENT_OR_SWAPPED != 0) & (entries & _FILE_PAGE == 0)).any())


@functools.cache
def _page_map() -> int:
    return os.open("/proc/self/pagemap", os.O_RDONLY)


@functools.cache
def _can_tell() -> bool:
    """Sandboxes hide the page map, and emulators show another address space's."""
    mapping = Segment.create(mmap.PAGESIZE, peers_write=True).map(0, mmap.PAGESIZE, writable=True)
    try:
        return not _written(mapping) and mapping.copy() and _written(mapping)
    except OSError:
        return False


_views: "weakref.WeakSet[PrivateView]" = weakref.WeakSet()


def _detach_all() -> None:
    """A forked child cannot learn when the owner may write again."""
    for view in list(_views):
        view.detach()


os.register_at_fork(before=_detach_all)
