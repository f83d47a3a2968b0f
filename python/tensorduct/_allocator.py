"""Puts chosen NumPy allocations in shared memory, through the optional library of native/allocator.c."""

import ctypes
import importlib
import mmap
import os
import threading
import weakref
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_long, c_size_t, c_void_p, py_object
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._buffers import Buffer
from ._express import find
from ._linux import MAP_FIXED, libc
from ._peer import log
from ._shm import Mapping, Segment

LARGE = 2 << 20  # at half of it, an offer costs about what the copy does
_VERSION = 1
_OFFERED, _TAKEN = 1, 2
_SET_HANDLER, _DEFAULT_HANDLER = 304, 306  # in NumPy's table of its C API
_MAX_IDLE_MAPPINGS = 32  # of each segment
_VARIABLE = "TENSORDUCT_ALLOCATOR"
_SETTING_AT_IMPORT = os.environ.get(_VARIABLE)  # a model may clear its environment


@dataclass(eq=False)
class Offer:
    """A block, for one allocation. The array sees it through a mapping of its own, which can become private."""

    buffer: Buffer
    segment: Segment
    offset: int
    mapping: Mapping
    slot: int
    claimed: bool = False  # it holds an output
    taken: bool = False
    moved: bool = False


def _function(library: ctypes.PyDLL, name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, library))


def _remap(mapping: Mapping, flags: int, segment: Segment, offset: int) -> bool:
    start: int = libc.mmap(mapping.start, mapping.size, mapping.protection, flags | MAP_FIXED, segment.fd, offset)
    return start == mapping.start


class Allocator:
    """One thread uses it, in a process that has no other."""

    def __init__(self, library: ctypes.PyDLL) -> None:
        self._watch = _function(library, "td_watch", None)
        self.turn: Callable[[int, int], int] = _function(library, "td_turn", c_long, c_void_p, c_size_t)
        self._offer = _function(library, "td_offer", c_int, c_long, c_void_p, c_size_t)
        self._withdraw = _function(library, "td_withdraw", c_int, c_int)
        self._keep = _function(library, "td_keep", c_int, c_int)

        unwrap = _function(ctypes.pythonapi, "PyCapsule_GetPointer", c_void_p, py_object, c_char_p)
        wrap = _function(ctypes.pythonapi, "PyCapsule_New", py_object, c_void_p, c_void_p, c_void_p)
        core = importlib.import_module(f"numpy.{'core' if np.__version__[:2] == '1.' else '_core'}._multiarray_umath")
        api = ctypes.cast(unwrap(core._ARRAY_API, None), ctypes.POINTER(c_void_p))
        self._set_handler = ctypes.PYFUNCTYPE(py_object, py_object)(api[_SET_HANDLER])
        self._default = py_object.from_address(api[_DEFAULT_HANDLER]).value
        create = _function(library, "td_handler", c_void_p, c_void_p, c_size_t)
        # The name is the library's, since arrays hold the capsule until the interpreter's very end.
        name = ctypes.addressof(ctypes.c_char.in_dll(library, "td_capsule_name"))
        self._handler = wrap(create(unwrap(self._default, b"mem_handler"), LARGE), name, None)

        self._open: list[Offer] = []
        # A new mapping would fault on every page.
        self._idle: weakref.WeakKeyDictionary[Segment, dict[tuple[int, int], Mapping]] = weakref.WeakKeyDictionary()
        self._lock = lock = threading.RLock()  # against a fork on another thread
        os.register_at_fork(before=self._before_fork, after_in_parent=lock.release, after_in_child=self._in_child)

    def _before_fork(self) -> None:
        self._lock.acquire()
        self.settle()

    def _in_child(self) -> None:
        self._lock._at_fork_reinit()  # type: ignore[attr-defined]

    def offer(self, turn: int, size: int, buffer: Buffer, offset: int) -> Offer | None:
        """Offers a block to the next run's large allocation number `turn`, if that has this size."""
        segment = buffer.segment
        assert isinstance(segment, Segment)
        with self._lock:
            mapping = self._idle.setdefault(segment, {}).pop((offset, size), None)
            if mapping is None:
                mapping = segment.map(offset, size, writable=True)
                if not _remap(mapping, mmap.MAP_SHARED, segment, offset):
                    return None
            if (slot := self._offer(turn, mapping.start, size)) < 0:
                return None
            self._open.append(Offer(buffer, segment, offset, mapping, slot))
            return self._open[-1]

    def run(self, function: Callable[[Any], Any], argument: Any) -> Any:
        """Calls a function with the allocator in place, unless the program has one of its own."""
        self._watch()
        previous = self._set_handler(self._handler)
        if previous is not self._default:
            self._set_handler(previous)
        try:
            return function(argument)
        finally:
            self._set_handler(previous)

    def claim(self, address: int, size: int) -> Offer | None:
        """Returns the offer that an array fills, once only. Its block keeps the array's values."""
        with self._lock:
            for offer in self._open:
                if offer.mapping.start == address and offer.mapping.size == size and not offer.claimed:
                    offer.claimed = True
                    return offer
        return None

    def settle(self) -> None:
        """Ends the offers. No array is left in their blocks, and nothing is left there that was not claimed."""
        with self._lock:
            while self._open:
                offer = self._open.pop()
                state = self._withdraw(offer.slot)
                offer.taken, offer.moved = state != _OFFERED, state == _TAKEN
                if offer.moved:
                    self._move(offer)
                else:
                    idle = self._idle[offer.segment]
                    idle[offer.offset, offer.mapping.size] = offer.mapping
                    if len(idle) > _MAX_IDLE_MAPPINGS:
                        del idle[next(iter(idle))]
                if offer.taken and not offer.claimed:
                    offer.segment.erase(offer.offset, offer.mapping.size)

    def _move(self, offer: Offer) -> None:
        """Makes a living array private where it is. Copying on write loses no write of another thread's."""
        mapping = offer.mapping
        try:
            copy_on_write = _remap(mapping, mmap.MAP_PRIVATE, offer.segment, offer.offset)
            if not (mapping.copy() if copy_on_write else mapping.move()):
                raise MemoryError
        except Exception:
            log.critical("no memory to move a kept array of %d bytes out of its caller's reach", mapping.size)
            os._exit(1)
        if self._keep(offer.slot):
            mapping.start = 0


def load() -> Allocator | None:
    path = find("liballocator.so")
    if path is None or os.environ.get(_VARIABLE, _SETTING_AT_IMPORT) == "off":
        return None
    try:
        library = ctypes.PyDLL(path)
        if (version := c_int.in_dll(library, "td_version").value) != _VERSION:
            raise ValueError(f"it has version {version}, not {_VERSION}; install the package of this daemon's release")
        if int(np.__version__.partition(".")[0]) > 2:
            raise ValueError(f"it does not know the C API of NumPy {np.__version__}")
        return Allocator(library)
    except (OSError, ValueError, AttributeError, ImportError) as error:
        log.warning("outputs will be copied, because %s is not usable: %s", path, error)
        return None
