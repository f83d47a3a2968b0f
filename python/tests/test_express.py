"""The C shortcuts against the Python that they stand for. They must be on the path: see the Makefile."""

import collections
import gc
import os
import pickle
import random
import shutil
import socket
import struct
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from conftest import ROOT, eventually
from tensorduct import Error, Spec, _caller, _conn, _link, _peer, _shm
from tensorduct._buffers import Buffer
from tensorduct._counters import Counters
from tensorduct._endpoint import Endpoint
from tensorduct._express import express, find
from tensorduct._spec import Schema

SPECS = {"a": Spec("FP32"), "b": Spec("UINT8", optional=True), "c": Spec("INT64", optional=True)}
SCHEMA = Schema("m", SPECS, SPECS, False)
PLAN = SCHEMA.plan(SPECS, SPECS)


def test_usual_calls_take_the_shortcuts(world, monkeypatch):
    model, slow = world.serve("lab"), collections.Counter()
    for owner, name in (_caller.Caller, "submit"), (_conn.Conn, "receive"), (_link.Link, "take_back"):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, f=original: (slow.update([f.__name__]), f(*args))[1])
    for size in 64, 5000:
        for value in range(200):
            assert (model.call({"x": np.full(size, value, np.uint8)}, ["next"])["next"] == value + 1).all()
    assert max(slow.values()) < 100, slow


@pytest.mark.parametrize("stub", ["", "off"])
def test_repeated_calls_keep_the_rules_of_ownership(world, monkeypatch, stub):
    """Each action recurs with the same shapes, so that the shortcuts get to take it."""
    monkeypatch.setenv("TENSORDUCT_NATIVE", stub)
    model, rng, held = world.serve("lab"), random.Random(1), collections.deque(maxlen=8)
    for turn in range(1500):
        size, value = rng.choice([64, 5000, 300_000]), turn % 90
        way, do = rng.choice(["plain", "retained", "donated"]), rng.choice(["", "", "write", "keep"])
        x = np.empty(size, np.uint8) if way == "plain" else model.empty(size, np.dtype(np.uint8))
        x[:] = value
        outputs = rng.choice([["same"], ["next"], ["same", "next"]])
        response = model.call({"x": x}, outputs, params={"do": do} if do else None, donate=way == "donated")
        assert sorted(response) == sorted(outputs)
        seen = 100 if do == "write" else value
        held.extend((array, seen + (name == "next")) for name, array in response.items())
        if way != "donated":
            held.append((x, value))
        else:
            assert x.flags.writeable == (size == 64)
        if do == "keep":
            if "same" in response and response["same"].flags.writeable:
                response["same"][:] = 0
                held.clear()
            assert (model.call({"x": np.uint8([0])}, ["next"], params={"do": "kept"})["next"] == value).all()
        assert all((array == expected).all() for array, expected in held), turn
    del x, response
    held.clear()
    eventually(world.settled)
    assert world.status()["backends"][0]["calls"] == world.instances()[0]["calls"] >= 1500


def tensor(index, code, shape, itemsize, place, payload):
    size = itemsize * int(np.prod(shape))
    return struct.pack(f"<HBBBBBxQ{len(shape)}q", index, code, 1, len(shape), place, 0, size, *shape) + payload


def records(rng, kind):
    """The same valid record twice, then twice with faults, since only the second could take a shortcut."""
    body = tensor(0, 11, (2, 200), 4, 1, struct.pack("<QQI4x", 7, 4096, 1))  # lent
    body += tensor(1, 2, (3,), 1, 0, b"xyz" + bytes(5))  # inline
    body += tensor(2, 9, (100,), 8, 2, struct.pack("<QQI4x", 1, 1024, 0))  # returned
    good = struct.pack("<BBHI", kind, 3 * (kind == _link.REPLY), 3, int(kind == _link.CALL)) + body
    bad = bytearray(good + rng.choice([b"", b"", bytes(8), struct.pack("<II", 2, 1) + b"i" + bytes(7)]))
    for _ in range(rng.randrange(3)):
        bad[rng.randrange(len(bad))] = rng.choice([0, 1, 2, 3, 64, 255, rng.randrange(256)])
    if rng.random() < 0.1:
        del bad[-8 * rng.randrange(1, 6) :]
    return good, good, bytes(bad), bytes(bad)


def describe(arrays):
    return {name: (a.dtype, a.shape, a.flags.writeable, pickle.dumps(a.tolist())) for name, a in arrays.items()}


def outcome(endpoint, segment, kind, sent):
    """Returns all that an end makes of some records, and all that it answers."""
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with theirs:
        peer = _link.Link(theirs, Counters(), 0, lambda *_: None)
        with endpoint.offer(ours) as link:
            link.accept()
        peer.accept()
        peer.announce(segment)
        with endpoint.lock:
            queue, pendings = collections.deque(), []
            if kind == _link.CALL:
                handler = _peer.Peer(endpoint, link, SCHEMA, 0, queue, lambda: None)
                handler.add_plan(PLAN)
            else:
                handler = _conn.Conn(link, SCHEMA, 0, 0, 0, lambda _: None)
                handler.plans[PLAN] = 1
                pendings = [handler.send(PLAN, 0, b"", 0) for _ in sent]
            endpoint.add(link, handler)
            link.lend(_link.Lease(Buffer(segment, mock.Mock(), None, 1000), 960, 1000, False, 0))
            seen = []
            for slot, record in enumerate(sent):
                kind_, flags, count, arg = struct.unpack_from("<BBHI", record)
                peer.send(kind_, flags, arg, slot + 1 << 16 | slot, count, record[8:])
                endpoint.drain()
                seen += [(describe(call._inputs), call._timed, call.id) for call in queue]
                seen += [(str(p.failure), p.conn is None, [describe(r) for r in p.responses]) for p in pendings]
                for held in [call._inputs for call in queue] + [p.responses for p in pendings]:
                    held.clear()
            endpoint.settle()
            seen += str(link.error), peer._peer_ring[512 : 512 + peer.peer_words[_link.TAIL]]
            if link.error is None:
                seen.append(list(link.counters[link.row + 2 : link.row + 8]))
                endpoint._remove(link, Error(_link.Code.UNAVAILABLE, "done"))
    return seen


@pytest.mark.parametrize("kind", [_link.CALL, _link.REPLY])
def test_both_read_faulty_records_alike(monkeypatch, kind):
    endpoint, segment, rng = Endpoint("test", None), _shm.Segment.create(8192, peers_write=True), random.Random(kind)
    segment.memory[64:] = rng.randbytes(8192 - 64)
    taken = []

    class Counting:
        def drain(self, link):
            taken.append(express.drain(link))
            return taken[-1]

    for _ in range(400):
        sent, both = records(rng, kind), []
        for shortcuts in None, Counting():
            monkeypatch.setattr(_link, "express", shortcuts)
            both.append(outcome(endpoint, segment, kind, sent))
        assert both[0] == both[1], sent[-1].hex()
    endpoint.close(Error(_link.Code.UNAVAILABLE, "done"))
    assert sum(taken) > 500


def test_calls_leave_no_objects_behind(world):
    model = world.serve("lab")

    def count(calls):
        for size in [64, 5000] * calls:
            model.call({"x": model.empty(size, dtype)}, ["same", "next"], donate=True)
        gc.collect()
        return sys.getallocatedblocks(), sys.getrefcount(dtype)

    dtype = np.dtype(np.uint8)
    before, after = count(200), count(2000)
    assert all(abs(late - early) < 500 for early, late in zip(before, after, strict=True)), (before, after)


RECURSION = """
import sys, numpy as np, tensorduct as td
model = td.connect("lab", socket=sys.argv[1])
def descend(depth, work):
    work()
    descend(depth + 1, work)
for work in lambda: model.empty(5000, np.dtype("u1")), lambda: model.call({"x": np.uint8([1])}, timeout=10):
    try:
        descend(0, work)
    except RecursionError:
        print("too deep")
def at(depth):
    return at(depth - 1) if depth else model.call({"x": np.uint8([1])}, timeout=10)
for spare in range(18):
    try:
        at(sys.getrecursionlimit() - spare)
    except RecursionError:
        assert at(0)["next"] == 2
"""


@pytest.mark.parametrize("native", ["", "off"])
def test_too_deep_a_recursion_is_an_exception(world, monkeypatch, native):
    world.serve("lab")
    monkeypatch.setenv("TENSORDUCT_NATIVE", native)
    result = subprocess.run([sys.executable, "-c", RECURSION, world.socket], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "too deep\n" * 2), result.stderr


def test_the_shortcuts_of_other_sources_are_refused(tmp_path):
    shutil.copytree(ROOT / "python/tensorduct", tmp_path / "tensorduct")
    command = sys.executable, "-c", "from tensorduct._express import express; print(bool(express))"
    env = os.environ | {"PYTHONPATH": f"{tmp_path}:{os.path.dirname(find('liballocator.so'))}/.."}
    assert subprocess.run(command, env=env, capture_output=True, text=True).stdout == "True\n"
    (tmp_path / "tensorduct/_new.py").write_text("more = 1")
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.stdout == "False\n" and "another release" in result.stderr
