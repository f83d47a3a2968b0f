"""The same golden bytes as Go's, on real links that the test drives by hand."""

import mmap
import random
import re
import socket
import struct
from unittest import mock

import numpy as np
import pytest
from conftest import ROOT, fails
from tensorduct import Error, Spec, _budget, _extensions, _link, _shm
from tensorduct._buffers import Buffer, View
from tensorduct._counters import Counters
from tensorduct._decode import Decoder
from tensorduct._encode import Encoder, join
from tensorduct._spec import SpecList

_TEXT = re.sub("#.*", "", (ROOT / "internal/link/testdata/golden.txt").read_text())
GOLDEN = {name: bytes.fromhex("".join(digits)) for name, *digits in map(str.split, _TEXT.split("==")[1:])}
ID, PARAMS = 1 << 16 | 5, {"b": True, "i": -2, "u": 3, "f": 0.5, "s": "é"}
INPUTS = SpecList("m", "input", {"a": Spec("FP32"), "words": Spec("BYTES"), "b": Spec("INT16"), "c": Spec("UINT8")})
OUTPUTS = SpecList("m", "output", {"unused": Spec("FP32"), "c": Spec("UINT8")})


class End:
    def __init__(self, connection):
        self.link = _link.Link(connection, Counters(), 3, lambda function, *args: function(*args))
        self.link.handler = self
        self.records = []

    def receive(self, *record):
        self.records.append(record)

    def published(self):
        """Returns this end's records, from the offsets of the specification."""
        ring, at, records = self.link._ring, 0, []
        while at < struct.unpack_from("<Q", ring, 128)[0]:
            (length,) = struct.unpack_from("<I", ring, 512 + at)
            records.append(ring[520 + at : 520 + at + length])
            at += (length + 71) // 64 * 64
        return records


@pytest.fixture(params=["plain", "atomic"])
def pair(request, monkeypatch):
    """A backend that has announced the golden call's segment, and a stub."""
    if request.param == "atomic":
        monkeypatch.setattr(_shm.Segment, "words", lambda segment: _shm.AtomicWords(segment))
    sockets = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    backend, _ = ends = [End(connection) for connection in sockets]
    assert sockets[1].recv(99, socket.MSG_PEEK) == GOLDEN["hello"]
    for end in ends:
        end.link.accept()
    backend.segment = _shm.Segment.create(1 << 17, peers_write=True)
    backend.segment.memory[65536:66536] = bytes([9]) * 1000
    backend.link.announce(backend.segment)
    assert sockets[1].recv(99, socket.MSG_PEEK) == GOLDEN["segment"]
    yield ends
    for end in ends:
        end.link.close(Error(_link.Code.UNAVAILABLE, "done"))
        end.link.end()


def without_order(record, *offsets):
    """Python states an order for BYTES and one-byte types, where it is ignored."""
    return bytes(0 if at in offsets else byte for at, byte in enumerate(record))


def test_what_a_backend_writes(pair):
    backend, _ = pair
    encoder, parts = Encoder(INPUTS), []
    encoder.add(parts, "a", np.array([[1, -2, 0.5]], "<f4"), None)
    encoder.add(parts, "b", np.array(-441, ">i2"), None)
    encoder.add(parts, "words", [b"ab", b"", b""], None)
    encoder.add(
        parts,
        "c",
        View(Buffer(backend.segment, mock.Mock(), None, 1000), 65536, False).array((1000,), np.dtype("u1")),
        None,
    )
    extensions = bytearray(_extensions.encode(PARAMS, "r1", 1_700_000_000_000_000_001))
    extensions[104] = 3  # Python has one integer type, and sends a small one as signed
    backend.link._last_lease = (1 << 32) - 1
    backend.link.send(_link.CALL, 0, 7, ID, 4, join(parts, bytes(extensions), backend.link)[0])
    backend.link.send(_link.CANCEL, ident=ID)
    backend.link.send(_link.CREDIT, 0, 8, ID)
    backend.link.send(_link.FORGET, arg=7)
    del parts
    backend.link._receive_own(7, 0, 0, 1 << 32)
    del backend.segment
    call, *rest = backend.published()
    assert without_order(call, 91, 131) == GOLDEN["call"]
    assert rest == [GOLDEN[name] for name in ("cancel", "credit", "forget", "unmap")]


def test_what_a_stub_reads_and_writes(pair):
    backend, stub = pair
    backend.link.send(_link.CALL, 0, 7, ID, 4, GOLDEN["call"][16:])
    stub.link.drain()
    ((*header, body),) = stub.records
    assert header == [_link.CALL, 0, 4, 7, ID]
    inputs, rest, fault = Decoder(stub.link, INPUTS, model=True).decode(4, body)
    assert not fault
    assert {name: array.tolist() for name, array in inputs.items()} == {
        "a": [[1, -2, 0.5]],
        "b": -441,
        "words": [b"ab", b"", b""],
        "c": [9] * 1000,
    }
    extensions = _extensions.Extensions(rest)
    assert (extensions.deadline_ns, extensions.request_id, extensions.params) == (
        1_700_000_000_000_000_001,
        "r1",
        PARAMS,
    )

    parts = []
    Encoder(OUTPUTS).add(parts, "c", inputs["c"][400:], None)
    stub.link.send(_link.REPLY, _link.RESPONSE, 0, ID, 1, join(parts, b"", stub.link)[0])
    del parts, inputs
    stub.link.send(_link.REPLY, _link.FINAL, 3, ID, 0, _extensions.encode_error("bad"))
    stub.link.send(_link.DRAIN)
    reply, *others = stub.published()
    assert [without_order(reply, 19), *others] == [GOLDEN[name] for name in ("reply", "release", "failure", "drain")]


def test_a_wrong_tensor_fails_its_call_and_a_broken_record_its_link(pair):
    _, stub = pair

    def decode(offset, *values):
        record = bytearray(GOLDEN["call"])
        record[offset : offset + len(values)] = values
        _, rest, fault = Decoder(stub.link, INPUTS, model=True).decode(4, bytes(record[16:]))
        _extensions.Extensions(rest)
        return fault

    assert "'a': 99 is not a datatype" in decode(18, 99)
    assert "'a': the byte order" in decode(19, 0)
    assert "'a': byte length is 12, but FP32 [1,4] takes 16" in decode(40, 4)
    assert "'a': shape [1,4611686018427387907] overflows" in decode(47, 0x40)
    assert "'words': BYTES element 0 states a length of 67108866" in decode(115, 4)
    for why, patch in {
        "within a tensor header": (20, 255),
        "tensor number 4": (16, 4),
        "has place 3": (21, 3),
        "segment 2 was never sent": (168, 2),
        "1000 bytes at 0": (162, 0),
        "lease 0x100000000": (133, 2),
        "extension 1 states": (181, 255),
        "extension 3 is too short": (220, 2),
    }.items():
        with fails("INTERNAL", "protocol violation", why):
            decode(*patch)


def test_damaged_records_raise_nothing_but_a_violation(pair):
    _, stub = pair
    stub.link.segment(1)
    stub.link.close(Error(_link.Code.UNAVAILABLE, "so that nothing is released"))
    decoder, rng, decoded = Decoder(stub.link, INPUTS, model=True), random.Random(1), 0
    for _ in range(3000):
        body = bytearray(GOLDEN["call"][16:])
        for _ in range(rng.randint(1, 3)):
            body[rng.randrange(len(body))] = rng.getrandbits(8) >> rng.randrange(8)
        try:
            _extensions.Extensions(
                decoder.decode(4, bytes(body[: len(body) - 8 * rng.choice([0, rng.randrange(40)])]))[1]
            )
            decoded += 1
        except Error as error:
            assert "protocol violation" in str(error)
    assert decoded > 300


def test_records_beyond_the_ring_wait_in_order(pair):
    backend, stub = pair
    bodies = [bytes([number]) * 8 * (number * 37 % 4000) for number in range(200)]
    for body in bodies:
        backend.link.send(_link.CALL, body=body)
    assert backend.link.backlog
    for _ in bodies:
        stub.link.drain()
        backend.link.drain()
    assert [record[-1] for record in stub.records] == bodies


def test_only_a_sealed_segment_is_mapped(tmp_path):
    (tmp_path / "file").write_bytes(_shm.Segment.create(mmap.PAGESIZE, peers_write=True).memory[:])
    with open(tmp_path / "file", "r+b") as file, fails("INTERNAL", "sealed"):
        _shm.Segment.open(file.fileno(), writable=True)


def test_the_default_budget(tmp_path):
    assert [_budget.parse_size(text) for text in ("4096", "512MiB", "1.5 GB", "2Gi")] == [
        4096,
        512 << 20,
        1_500_000_000,
        2 << 30,
    ]
    with fails("INVALID_ARGUMENT", "TENSORDUCT_BUDGET", "'lots'"):
        _budget.parse_size("lots")
    for path, text in {
        "proc/self/cgroup": "3:cpu:/a\n2:cpuset,memory:/a\n0::/a/b\n",
        "sys/fs/cgroup/memory/a/memory.limit_in_bytes": "5\n",
        "sys/fs/cgroup/a/b/memory.max": "max\n",
        "sys/fs/cgroup/a/memory.max": "7\n",
    }.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    assert _budget.cgroup_limits(tmp_path) == [5, 7]
