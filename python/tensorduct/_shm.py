"""Segments and their control words, as docs/format.md specifies them."""

import ctypes
import fcntl
import mmap
import os
import platform
import struct
import sys
import weakref
from typing import Any, Protocol

import numpy as np

from . import _linux
from ._errors import Code, Error, violation
from ._linux import MAP_FIXED, MAP_NORESERVE, MREMAP_TO_ADDRESS, libc

HEADER_BYTES = 64
_MAGIC = b"TENSDUCT"
_MARKS = (b"\x01\x02\x03\x04", b"\x04\x03\x02\x01")
_HEADER = struct.Struct("<8s4sIQ")
_VERSION = 1
_MAX_SPARES = 8
_SIZE_SEALS = _linux.F_SEAL_SHRINK | _linux.F_SEAL_GROW
_READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE

writable_segments: "weakref.WeakSet[Segment]" = weakref.WeakSet()


def _map(address: int, size: int, protection: int, flags: int, fd: int, offset: int) -> int:
    mapped: int = libc.mmap(address, size, protection, flags | mmap.MAP_PRIVATE | MAP_NORESERVE, fd, offset)
    if mapped == -1:
        raise Error(Code.RESOURCE_EXHAUSTED, f"mapping {size} bytes: {os.strerror(ctypes.get_errno())}")
    return mapped


def _map_shared(fd: int, size: int, protection: int) -> tuple[mmap.mmap, int]:
    """Returns a mapping of a whole file, and its address.

    Given the file, the mmap module would keep a duplicate of its descriptor, so the file takes the place of no file.
    """
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE | MAP_NORESERVE, protection)
    address: int = np.frombuffer(memory, np.uint8).ctypes.data
    mapped = libc.mmap(0, size, protection, mmap.MAP_SHARED, fd, 0)
    if mapped == -1:
        raise _linux.last_error()
    if libc.mremap(mapped, size, size, MREMAP_TO_ADDRESS, address) != address:
        error = _linux.last_error()
        libc.munmap(mapped, size)
        raise error
    return memory, address


class Mapping:
    """A copy-on-write mapping of part of a file, which lasts as long as this object."""

    __slots__ = ("__weakref__", "protection", "size", "start")

    def __init__(self, fd: int, offset: int, size: int, writable: bool) -> None:
        self.start, self.size, self.protection = 0, size, _READ_WRITE if writable else mmap.PROT_READ
        self.start = _map(0, size, self.protection, 0, fd, offset)

    def copy(self) -> bool:
        """Makes every page of a writable mapping a copy, and reports whether it could.

        A write that another thread makes meanwhile is kept, unless it comes to the last resort, `move`.
        """
        if libc.madvise(self.start, self.size, _linux.MADV_POPULATE_WRITE) == 0:
            return True
        # Linux before 5.14 refuses that, and so does gVisor.
        pages = range(self.start, self.start + self.size, mmap.PAGESIZE)
        return all(map(_linux.add_zero, pages)) or self.move()

    def move(self) -> bool:
        """Puts a copy that has nothing to do with the file in its place, and reports whether it could."""
        copy = _map(0, self.size, _READ_WRITE, mmap.MAP_ANONYMOUS, -1, 0)
        ctypes.memmove(copy, self.start, self.size)
        libc.mprotect(copy, self.size, self.protection)
        return bool(libc.mremap(copy, self.size, self.size, MREMAP_TO_ADDRESS, self.start) == self.start)

    def __del__(self, unmap: Any = libc.munmap) -> None:  # bound early, for the interpreter's exit
        if self.start:
            unmap(self.start, self.size)


class File:
    """Shared memory of which models get private mappings."""

    __slots__ = ("__dict__", "__weakref__", "address", "size")
    address: int

    def __init__(self, fd: int, size: int) -> None:
        self.fd = fd
        self.size = size
        self._spares: dict[tuple[int, int, int], Mapping] = {}

    def map(self, offset: int, size: int, *, writable: bool) -> Mapping:
        return Mapping(self.fd, offset, size, writable)

    def take(self, offset: int, size: int, *, writable: bool) -> Mapping:
        """Is `map`, but prefers a spare, whose pages are already there."""
        spare = self._spares.pop((offset, size, _READ_WRITE if writable else mmap.PROT_READ), None)
        return spare or self.map(offset, size, writable=writable)

    def spare(self, offset: int, mapping: Mapping) -> None:
        """Takes back a mapping that was never written. A finalizer may call it."""
        if len(self._spares) >= _MAX_SPARES:
            self._spares.clear()
        self._spares[offset, mapping.size, mapping.protection] = mapping


class Segment(File):
    """A mapped memfd, which lasts as long as anything refers to this object."""

    def __init__(self, fd: int, size: int, writable: bool) -> None:
        super().__init__(fd, size)
        self.memory, self.address = _map_shared(fd, size, _READ_WRITE if writable else mmap.PROT_READ)
        weakref.finalize(self, os.close, fd).atexit = False
        if writable:
            writable_segments.add(self)

    @staticmethod
    def create(size: int, *, peers_write: bool) -> "Segment":
        fd = _linux.create_memfd(b"tensorduct")
        try:
            os.ftruncate(fd, size)
            segment = Segment(fd, size, writable=True)
        except BaseException:
            os.close(fd)
            raise
        _HEADER.pack_into(segment.memory, 0, _MAGIC, (0x01020304).to_bytes(4, sys.byteorder), _VERSION, size)
        write_seal = 0 if peers_write else _linux.F_SEAL_FUTURE_WRITE
        fcntl.fcntl(fd, _linux.F_ADD_SEALS, _SIZE_SEALS | _linux.F_SEAL_SEAL | write_seal)
        return segment

    @staticmethod
    def open(fd: int, *, writable: bool, least_bytes: int = HEADER_BYTES) -> "Segment":
        """Checks and maps a peer's segment. The caller keeps `fd`."""
        try:
            sealed = fcntl.fcntl(fd, _linux.F_GET_SEALS) & _SIZE_SEALS == _SIZE_SEALS
        except OSError:
            sealed = False
        if not sealed:
            raise violation("a segment is not a memfd sealed against shrinking and growing")
        if os.fstatvfs(fd).f_bsize != mmap.PAGESIZE:
            raise violation("a segment has huge pages, which fault when none is free")
        size = os.fstat(fd).st_size
        if size < least_bytes:
            raise violation(f"a segment has {size} bytes, fewer than {least_bytes}")
        magic, mark, version, stated = header = _HEADER.unpack(os.pread(fd, _HEADER.size, 0))
        if magic != _MAGIC or mark not in _MARKS or version != _VERSION or stated != size:
            raise violation(f"a segment of {size} bytes has the header {header}; this build reads version {_VERSION}")
        own = os.dup(fd)
        try:
            return Segment(own, size, writable)
        except OSError as error:
            os.close(own)
            raise Error(Code.INTERNAL, f"mapping a segment of {size} bytes: {error}") from None
        except BaseException:
            os.close(own)
            raise

    def discard(self, offset: int, size: int) -> bool:
        """Gives a range's pages back to the kernel, and reports whether it could. gVisor refuses."""
        return bool(libc.madvise(self.address + offset, size, mmap.MADV_REMOVE) == 0)

    def erase(self, offset: int, size: int) -> None:
        """Leaves zeros in a range, which starts at a page."""
        if not self.discard(offset, size):
            ctypes.memset(self.address + offset, 0, size)

    def make_private(self) -> None:
        """Maps it copy-on-write where it is."""
        _map(self.address, self.size, _READ_WRITE, MAP_FIXED, self.fd, 0)

    def words(self) -> "Words":
        """Returns the control words, indexed by offset over 8. They do not keep the descriptor open."""
        if platform.machine() == "x86_64":
            return memoryview(self.memory)[: self.size // 8 * 8].cast("Q")
        return AtomicWords(self)


class Words(Protocol):
    """Little-endian words, loaded and stored whole.

    Only a store followed by a load may be seen out of order: take a lock between those.
    That is what amd64 gives plain accesses.
    """

    def __getitem__(self, index: int, /) -> int: ...
    def __setitem__(self, index: int, value: int, /) -> None: ...


class AtomicWords:
    """`Words` for any processor, from the compiler's runtime library."""

    _SEQUENTIALLY_CONSISTENT = 5

    def __init__(self, segment: Segment) -> None:
        try:
            library = ctypes.PyDLL("libatomic.so.1")
        except OSError as error:
            raise Error(
                Code.FAILED_PRECONDITION, f"this processor needs libatomic (Debian's libatomic1): {error}"
            ) from None
        self._segment = segment
        self._load, self._store = library["__atomic_load_8"], library["__atomic_store_8"]
        self._load.restype, self._load.argtypes = ctypes.c_uint64, [ctypes.c_size_t, ctypes.c_int]
        self._store.restype, self._store.argtypes = None, [ctypes.c_size_t, ctypes.c_uint64, ctypes.c_int]

    def __getitem__(self, index: int, /) -> int:
        value = self._load(self._segment.address + 8 * index, self._SEQUENTIALLY_CONSISTENT)
        return int.from_bytes(value.to_bytes(8, sys.byteorder), "little")

    def __setitem__(self, index: int, value: int, /) -> None:
        value = int.from_bytes(value.to_bytes(8, "little"), sys.byteorder)
        self._store(self._segment.address + 8 * index, value, self._SEQUENTIALLY_CONSISTENT)
