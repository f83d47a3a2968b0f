"""A client's own shared memory, which has no seals, and may be truncated under a model that reads it."""

import ctypes
import mmap
import os
import platform
import signal
import struct
import weakref

from ._linux import MAP_FIXED, libc
from ._shm import File, Mapping

_SA_SIGINFO = 4
_SA_FLAGS_OFFSET = 12 if platform.machine() == "s390x" else 136
_SI_ADDR_OFFSET = 16


class Region(File):
    """The start of a file, mapped read-only for as long as anything refers to this object."""

    def __init__(self, fd: int, size: int) -> None:
        """The caller keeps `fd`."""
        _catch_faults()
        super().__init__(os.dup(fd), size)
        weakref.finalize(self, os.close, self.fd).atexit = False
        self.truncated = False  # a mapping of it has had zeros put in, so it is of no more use
        self._whole = self.map(0, size, writable=False)
        self.address = self._whole.start

    def map(self, offset: int, size: int, *, writable: bool) -> Mapping:
        mapping = super().map(offset, size, writable=writable)
        _guarded[mapping] = weakref.ref(self)
        return mapping


_guarded: "weakref.WeakKeyDictionary[Mapping, weakref.ref[Region]]" = weakref.WeakKeyDictionary()
_previous_action = ctypes.create_string_buffer(256)
_catching = False


@ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)  # type: ignore[untyped-decorator]
def _on_fault(number: int, info: int, _: int) -> None:
    """Puts zeros where a region has gone, so that the model runs on, and only that region's calls fail.

    The signal comes from the faulting access itself, so it never interrupts the interpreter's own work.
    """
    address = ctypes.c_size_t.from_address(info + _SI_ADDR_OFFSET).value
    for reference in _guarded.keyrefs():
        mapping = reference()
        if mapping is not None and mapping.start <= address < mapping.start + mapping.size:
            if region := _guarded[mapping]():
                region.truncated = True
            page = address - address % mmap.PAGESIZE
            flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_FIXED
            if libc.mmap(page, mapping.start + mapping.size - page, mapping.protection, flags, -1, 0) == page:
                return
    libc.sigaction(number, _previous_action, None)
    libc["raise"](number)


def _catch_faults() -> None:
    global _catching
    if not _catching:
        _catching = True
        action = ctypes.create_string_buffer(256)
        struct.pack_into("P", action, 0, ctypes.cast(_on_fault, ctypes.c_void_p).value)
        struct.pack_into("i", action, _SA_FLAGS_OFFSET, _SA_SIGINFO)
        libc.sigaction(int(signal.SIGBUS), action, _previous_action)
