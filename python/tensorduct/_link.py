"""One end of a backend-stub pair: handshake, rings, wake-ups and leases (docs/format.md).

The endpoint's lock guards all of it.
"""

import contextlib
import enum
import errno
import functools
import socket
import struct
import threading
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from ._buffers import Buffer
from ._counters import (
    IN_FLIGHT,
    MAX_LINKS,
    RING_FULL,
    ROW_BORROWED,
    ROW_IN_FLIGHT,
    ROW_LENT,
    ROW_OLDEST,
    SEGMENT_BYTES,
    Counters,
    row_start,
)
from ._errors import Code, Error, violation
from ._express import express
from ._regions import Region
from ._shm import Segment
from ._sockets import receive_message, send_message

CALL, REPLY, CANCEL, CREDIT, FORGET, DRAIN, _RELEASE, _UNMAP = range(1, 9)
URGE = 128
FINAL, RESPONSE = 1, 2
TIMED = 1
MAX_CALLS = 1024
WINDOW = 16
MAX_RECORD_BYTES = (128 << 10) - 8

_HELLO, _WAKE, _SEGMENT, _BYE, _REGION = range(1, 6)
_WAKE_MESSAGE = bytes([_WAKE])
_HELLO_FORMAT = struct.Struct("<BxHHHQ")
_VERSION = 1
_MAX_SEGMENTS = 1024
_MAX_BACKLOG_BYTES = 128 << 20

TAIL, _HEAD, _SLEEP, _WANT_ROOM = (offset // 8 for offset in (128, 256, 384, 392))
_RING_OFFSET = 512
_RING_BYTES = 256 << 10
_AT_ONCE = int(socket.MSG_NOSIGNAL | socket.MSG_DONTWAIT)  # the peer may share the socket's own flags
_SKIP = 0xFFFFFFFF
_FRAME = struct.Struct("<I4xBBHIQ")  # a frame's header, and its record's


class Feature(enum.IntFlag):
    """The protocol's optional parts. A link has those that both ends offer."""

    NONE = 0
    URGE = 1
    COPIES_KEPT_INPUTS = 2  # by a call's final reply, the stub has copied what it keeps of a shared input
    ERROR_RESPONSES = 4  # a decoupled model's reply may have a status and not be final


class Handler(Protocol):
    def receive(self, kind: int, flags: int, tensors: int, arg: int, ident: int, body: bytes) -> None:
        """Takes one record. An `Error` ends the link."""

    def closed(self, cause: Error) -> None: ...


@dataclass(slots=True)
class Lease:
    buffer: Buffer
    offset: int
    size: int
    shared: bool
    since: int  # nanoseconds of Unix time


@dataclass(slots=True)
class _Announcement:
    """A segment's message, which the socket has had no room for."""

    message: bytes
    segment: Segment | Region


class Link:
    __slots__ = (
        "__dict__", "_announced", "_clear_to", "_last_lease", "_later", "_leases", "_mapped", "_peer_size", "_words",
        "_written", "backlog", "counters", "error", "handler", "peer_words", "read", "row",
    )  # fmt: skip
    handler: Handler
    accepts_regions = False  # only a stub does, so that no stub can make a backend fault

    def __init__(
        self,
        connection: socket.socket,
        counters: Counters,
        row: int,
        later: Callable[..., None],
        features: Feature = Feature.NONE,
    ) -> None:
        """Sends the hello. `later` runs a function under the lock, from any finalizer."""
        self.socket = connection
        self.row_index = row
        self.row = row_start(row)
        self.counters = counters.words
        self.error: Error | None = None  # why it has ended, or is about to
        self.features = features
        self.read = 0
        self.backlog: deque[bytes | _Announcement] = deque()  # all that waits for room, in order
        self._later = later
        self._written = self._seen_head = self._backlog_bytes = 0
        self._clear_to = 0  # frames that end by here need no check: they have room, and do not wrap
        self._epoch = self._woken_epoch = 0
        self._barrier = threading.Lock()  # taking or leaving it is an atomic instruction, and so a full barrier
        self._leases: dict[int, Lease] = {}
        self._announced: dict[weakref.ref[Segment | Region], int] = {}
        self._mapped: dict[int, Segment | Region] = {}
        self._last_lease = self._last_segment = 0
        own = Segment.create(_RING_OFFSET + _RING_BYTES, peers_write=False)
        self._ring, self._words = own.memory, own.words()
        hello = _HELLO_FORMAT.pack(_HELLO, _VERSION, _VERSION, row, features)
        send_message(connection, hello, [own.fd, counters.segment.fd])

    def accept(self) -> None:
        """Reads the peer's hello."""
        self.socket.settimeout(5)
        with receive_message(self.socket) as (hello, fds):
            if len(hello) < _HELLO_FORMAT.size or hello[0] != _HELLO:
                raise violation("the first message is not a hello")
            _, oldest, newest, row, peer_features = _HELLO_FORMAT.unpack_from(hello)
            if not oldest <= _VERSION <= newest:
                raise Error(
                    Code.FAILED_PRECONDITION,
                    f"the peer speaks versions {oldest} to {newest}, this build speaks {_VERSION}",
                )
            if len(fds) != 2 or row >= MAX_LINKS:
                raise violation(f"the hello has {len(fds)} descriptors and row {row}")
            peer = Segment.open(fds[0], writable=False, least_bytes=_RING_OFFSET + (64 << 10))
            self._peer_counters = Segment.open(fds[1], writable=False, least_bytes=SEGMENT_BYTES).words()
        self.features &= peer_features
        self._peer_ring, self.peer_words, self._peer_row = peer.memory, peer.words(), row_start(row)
        self._peer_size = peer.size - _RING_OFFSET
        if self._peer_size & self._peer_size - 1 or self._peer_size > 1 << 30:
            raise violation(f"a ring of {self._peer_size} bytes, which is not a power of two up to 1 GiB")
        self.socket.setblocking(False)

    def peer_load(self) -> int:
        """Returns the calls that the peer has in flight on its other links."""
        return max(0, self._peer_counters[IN_FLIGHT] - self._peer_counters[self._peer_row + ROW_IN_FLIGHT])

    def close(self, cause: Error) -> None:
        """Tells the peer. The endpoint then sees the socket's end, and calls `end`."""
        if self.error is None:
            self.error, self._clear_to = cause, 0
            with contextlib.suppress(OSError):
                self.socket.send((bytes([_BYE]) + cause.message.encode(errors="replace"))[:1024], _AT_ONCE)
            with contextlib.suppress(OSError):
                self.socket.shutdown(socket.SHUT_RDWR)

    def disown(self) -> None:
        """Keeps a forked child out of the ring, which is still its parent's."""
        self.error, self._clear_to = Error(Code.FAILED_PRECONDITION, "the link is the parent process's"), 0
        self.socket.close()

    def end(self) -> None:
        # A link's end is no release: the peer may be alive and hold a view.
        for lease in self._leases.values():
            lease.buffer.abandoned = True
        self.socket.close()
        # Borrowed buffers keep this object, which need not keep anything else.
        for held in (self._leases, self._announced, self._mapped, self.backlog):
            held.clear()
        del self._ring, self._words, self._peer_ring, self.peer_words, self._peer_counters, self.counters, self.handler

    # Sending.

    def send(
        self, kind: int, flags: int = 0, arg: int = 0, ident: int = 0, tensors: int = 0, body: bytes = b""
    ) -> None:
        """Never waits, and does nothing once the link has ended."""
        frame = _FRAME.pack(16 + len(body), kind, flags, tensors, arg, ident) + body
        start = self._written
        end = start + len(frame)
        if end > self._clear_to:
            self._send_checked(frame)
            return
        at = _RING_OFFSET + start % _RING_BYTES
        self._ring[at : at + end - start] = frame
        self._written = self._words[TAIL] = end + 63 & -64
        with self._barrier:
            asleep = self.peer_words[_SLEEP]
        if asleep:
            self._wake()

    def _send_checked(self, frame: bytes) -> None:
        self._clear_to = 0
        if self.error is not None:
            return
        if not self.backlog and self._write(frame):
            self._clear_to = min(self._seen_head + _RING_BYTES, (self._written | _RING_BYTES - 1) + 1)
            self._words[TAIL] = self._written
            self._wake()
            return
        self.counters[RING_FULL] += 1
        self.backlog.append(frame)
        self._backlog_bytes += len(frame)
        if self._backlog_bytes > _MAX_BACKLOG_BYTES:
            self.close(
                Error(Code.RESOURCE_EXHAUSTED, f"the peer has stopped reading: {self._backlog_bytes} bytes wait for it")
            )
        self.flush()

    def _write(self, frame: bytes) -> bool:
        size = len(frame) + 63 & -64
        offset = self._written & _RING_BYTES - 1
        skip = _RING_BYTES - offset if offset + size > _RING_BYTES else 0
        end = self._written + skip + size
        if end - self._seen_head > _RING_BYTES:
            head = self.peer_words[_HEAD]
            if not self._seen_head <= head <= self._written:
                self.close(violation(f"head is {head}, outside {self._seen_head} to {self._written}"))
                return False
            self._seen_head = head
            if end - head > _RING_BYTES:
                return False
        if skip:
            struct.pack_into("<Q", self._ring, _RING_OFFSET + offset, _SKIP)
            offset = 0
        offset += _RING_OFFSET
        self._ring[offset : offset + len(frame)] = frame
        self._written = end
        return True

    def flush(self) -> None:
        """Moves the backlog along."""
        if self.error is not None:
            return
        self._words[_WANT_ROOM] = 1  # before trying, so that room made after the try brings a wake
        with self._barrier:
            while self.backlog and self._send_first():
                self.backlog.popleft()
        if not self.backlog:
            self._words[_WANT_ROOM] = 0
        self._words[TAIL] = self._written
        self._wake()

    def _send_first(self) -> bool:
        first = self.backlog[0]
        if isinstance(first, _Announcement):
            return self._pass_segment(first)
        if not self._write(first):
            return False
        self._backlog_bytes -= len(first)
        return True

    def _pass_segment(self, announcement: _Announcement) -> bool:
        """Reports false if the peer must first read its socket."""
        try:
            send_message(self.socket, announcement.message, [announcement.segment.fd])
        except OSError as error:
            if error.errno in (errno.EAGAIN, errno.ETOOMANYREFS):
                return False
            self.close(Error(Code.UNAVAILABLE, f"passing it a segment: {error}"))
        return True

    def _wake(self) -> None:
        """Follows a store of a cursor."""
        with self._barrier:
            epoch = self.peer_words[_SLEEP]
        if epoch and epoch != self._woken_epoch:
            self._woken_epoch = epoch
            try:  # noqa: SIM105 - suppress takes longer than the send
                self.socket.send(_WAKE_MESSAGE, _AT_ONCE)
            except OSError:
                pass  # a full socket wakes the peer too, and a dead peer shows in the endpoint

    # Receiving.

    def arm(self) -> None:
        """Asks for one wake. The ring must be read afterwards."""
        with self._barrier:
            self._epoch += 1
            self._words[_SLEEP] = self._epoch

    def disarm(self) -> None:
        self._words[_SLEEP] = 0

    def drain(self) -> None:
        """Handles the records that have arrived. An exception ends the link."""
        if express and express.drain(self):
            return
        ring, size, read = self._peer_ring, self._peer_size, self.read
        tail = self.peer_words[TAIL]
        if not 0 <= tail - read <= size or tail & 63:
            raise violation(f"tail is {tail}, with {read} read of a {size}-byte ring")
        while read != tail:
            offset = read % size
            length, kind, flags, tensors, arg, ident = _FRAME.unpack_from(ring, _RING_OFFSET + offset)
            end = read + length + 71 & -64
            if length & 7 or length < 16 or end > tail or offset + length >= size or 2 * length >= size:
                if length != _SKIP or size - offset >= tail - read:
                    raise violation(f"the record at {read} states {length} bytes")
                read += size - offset
                continue
            self.read = read = end
            if kind < _RELEASE or (kind == URGE and Feature.URGE in self.features):
                offset += _RING_OFFSET + 8
                self.handler.receive(kind, flags, tensors, arg, ident, ring[offset + 16 : offset + length])
            else:
                self._receive_own(kind, flags, arg, ident)
        self._words[_HEAD] = read
        with self._barrier:
            wanted = self.peer_words[_WANT_ROOM]
        if wanted:
            self._wake()
        if self.backlog:
            self.flush()

    def _receive_own(self, kind: int, flags: int, arg: int, ident: int) -> None:
        if kind == _RELEASE:
            lease = self._leases.pop(ident, None) or self.lease(ident)
            self.counters[self.row + ROW_LENT] -= lease.size
            lease.buffer.loans -= 1
            if flags & 1:
                lease.buffer.abandoned = True
        elif kind == _UNMAP:
            self.segment(arg)
            del self._mapped[arg]
        elif kind < 128:
            raise violation(f"a record of kind {kind}")

    def serve_socket(self) -> None:
        """Handles a readable socket, then the ring. An exception ends the link."""
        try:
            farewell = self._read_socket()
        except BlockingIOError:
            farewell = None
        self.drain()  # what the peer published before it left still counts
        if farewell is not None:
            raise farewell

    def _read_socket(self) -> Error | None:
        """Handles one message, and returns the cause if the peer has left."""
        with receive_message(self.socket) as (message, fds):
            if message == _WAKE_MESSAGE and not fds:
                return None
            kind = message[0] if message else None
            region = kind == _REGION and self.accepts_regions and len(message) >= 16
            if (region or (kind == _SEGMENT and len(message) >= 8)) and len(fds) == 1:
                ident = int.from_bytes(message[4:8], "little")
                if ident in self._mapped or len(self._mapped) == _MAX_SEGMENTS:
                    raise violation(f"segment {ident} is sent twice, or is beyond the limit of {_MAX_SEGMENTS}")
                size = int.from_bytes(message[8:16], "little")
                self._mapped[ident] = Region(fds[0], size) if region else Segment.open(fds[0], writable=True)
            elif fds or kind in (_HELLO, _SEGMENT, _REGION):
                raise violation(f"a socket message of type {kind} with {len(message)} bytes and {len(fds)} descriptors")
        if kind is None:
            return Error(Code.UNAVAILABLE, "its process has died")
        if kind == _BYE:
            return Error(Code.UNAVAILABLE, f"it closed the link: {message[1:].decode(errors='replace')!r}")
        return None

    # Leases.

    def segment(self, ident: int) -> Segment | Region:
        """Returns one that the peer announced, whose descriptor was sent before any record that names it."""
        if ident in self._mapped:
            return self._mapped[ident]
        with contextlib.suppress(BlockingIOError):
            while ident not in self._mapped and self._read_socket() is None:
                pass
        if ident not in self._mapped:
            raise violation(f"segment {ident} was never sent")
        return self._mapped[ident]

    def lease(self, ident: int) -> Lease:
        if ident not in self._leases:
            raise violation(f"lease {ident:#x} is unknown, or already released")
        return self._leases[ident]

    def borrow(self, segment: Segment | Region, ident: int, size: int) -> Buffer:
        self.counters[self.row + ROW_BORROWED] += size
        return Buffer(segment, self, ident, size)

    def take_back(self, token: int, size: int, abandon: bool) -> None:
        self._later(self._repay, token, size, abandon)

    def _repay(self, ident: int, size: int, abandon: bool) -> None:
        if self.error is None:
            self.counters[self.row + ROW_BORROWED] -= size
            self.send(_RELEASE, abandon, 0, ident)

    def lend(self, lease: Lease) -> int:
        self._last_lease += 1
        self._leases[self._last_lease] = lease
        self.counters[self.row + ROW_LENT] += lease.size
        lease.buffer.loans += 1
        return self._last_lease

    def publish_oldest(self) -> None:
        oldest = next(iter(self._leases.values()), None)
        self.counters[self.row + ROW_OLDEST] = oldest.since if oldest else 0

    def announce(self, segment: Segment | Region) -> int:
        """Passes a segment to the peer, once, and has it unmapped there when it is unmapped here."""
        ident = self._announced.get(weakref.ref(segment))
        if ident is None:
            ident = self._last_segment = self._last_segment + 1
            message = struct.pack("<B3xI", _SEGMENT, ident)
            if type(segment) is Region:
                message = struct.pack("<B3xIQ", _REGION, ident, segment.size)
            announcement = _Announcement(message, segment)
            if not self._pass_segment(announcement):
                self.backlog.append(announcement)
                self._clear_to = 0
            self._announced[weakref.ref(segment, functools.partial(self._later, self._unmap))] = ident
        return ident

    def _unmap(self, segment: "weakref.ref[Segment | Region]") -> None:
        if self.error is None:
            self.send(_UNMAP, arg=self._announced.pop(segment))
