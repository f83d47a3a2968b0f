"""A model's own view of a tensor that its caller can see too."""

import functools
import mmap
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from ._buffers import ArrayBase, Buffer, View
from ._datatypes import Array
from ._regions import Region
from ._shm import Mapping, Segment

# An entry of /proc/self/pagemap starts with the bits "present", "swapped" and "a file's".
_TOP_BYTE = 7 if sys.byteorder == "little" else 0
_UNWRITTEN = bytes(top for top in range(256) if not top & 0xC0 or top & 0x20)


class PrivateView(ArrayBase):
    """The base of arrays over a copy-on-write mapping of a buffer. Only a region's can be read-only."""

    __slots__ = ("__weakref__", "_buffer", "_detached", "_mapping", "_offset")

    def __init__(self, buffer: Buffer, offset: int, size: int, read_only: bool) -> None:
        self._buffer: Buffer | None = None
        self._detached = False
        skew = offset % mmap.PAGESIZE
        self._offset = offset - skew
        self._mapping = buffer.segment.take(self._offset, skew + size, writable=not read_only)
        self._buffer, self.shared = buffer, read_only
        self.address = self._mapping.start + skew
        _views.add(self)

    def _unwritten(self) -> bool:
        return self.shared or (_can_tell() and not _written(self._mapping))

    def source(self) -> View | None:
        """Returns a view of the buffer that starts where this one does, if they are known to be the same."""
        buffer = self._buffer
        if buffer is None or not self._unwritten():
            return None
        return View(buffer, self._offset + self.address - self._mapping.start, True)

    def detach(self) -> None:
        """Becomes a real copy, so that the owner's later writes do not show, and lets go of the buffer."""
        self._detached = True  # first: see __del__
        buffer = self._buffer
        # Truncating a file takes away even the pages that were copied on a write.
        if buffer is not None and (self._mapping.move() if type(buffer.segment) is Region else self._mapping.copy()):
            self._buffer = None

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:  # bound early, for that exit
        # A weak reference lets another thread detach even now. Each writes before it reads, so one gives way.
        buffer, self._buffer = self._buffer, None
        if buffer is not None and not self._detached and not exiting() and self._unwritten():
            buffer.segment.spare(self._offset, self._mapping)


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
    entries = os.pread(_page_map(), size, mapping.start // mmap.PAGESIZE * 8)
    return len(entries) != size or bool(entries[_TOP_BYTE::8].translate(None, _UNWRITTEN))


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
