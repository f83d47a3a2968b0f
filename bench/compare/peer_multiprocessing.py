"""What people write by hand: python -m compare.peer_multiprocessing pipe|shm CASE BYTES"""

import socket
import sys
import time
from multiprocessing.shared_memory import SharedMemory

import numpy as np

from python_work import UINT8, call_in_turns, call_with_gaps, check, compute, overhead, write

from . import forked


def pipe(case: str, size: int) -> None:
    near, far = forked.CONTEXT.Pipe()
    for end in near, far:
        with socket.fromfd(end.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as duplicate:
            duplicate.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 << 20)  # as uds has
    outgoing = np.empty(size, UINT8)

    def serve() -> None:
        stamp = None
        while stamp != forked.STOP:
            stamp = check(np.frombuffer(far.recv_bytes(), UINT8), None)
            write(outgoing, stamp + 1)
            far.send_bytes(outgoing.data)

    def call(stamp: int) -> None:
        write(outgoing, stamp)
        near.send_bytes(outgoing.data)
        check(np.frombuffer(near.recv_bytes(), UINT8), stamp + 1)

    def serve_working() -> None:
        stamp = None
        while stamp != forked.STOP:
            stamp = compute(np.frombuffer(far.recv_bytes(), UINT8), outgoing)
            far.send_bytes(outgoing.data)

    def call_working(stamp: int) -> int:
        write(outgoing, stamp)
        sent = time.monotonic_ns()
        near.send_bytes(outgoing.data)
        response = np.frombuffer(near.recv_bytes(), UINT8)
        return overhead(response, stamp, time.monotonic_ns() - sent)

    if case == "working":
        with forked.server(serve_working):
            call_with_gaps(call_working)
            write(outgoing, forked.STOP)
            near.send_bytes(outgoing.data)
    else:
        with forked.server(serve):
            call_in_turns(case, call)
            call(forked.STOP)


def shm(case: str, size: int) -> None:
    memory = SharedMemory(create=True, size=2 * size)
    memory.unlink()  # the server inherits the mapping
    request, response = np.ndarray((2, size), UINT8, memory.buf)
    asked, answered = forked.CONTEXT.Semaphore(0), forked.CONTEXT.Semaphore(0)

    def serve() -> None:
        stamp = None
        while stamp != forked.STOP:
            asked.acquire()
            stamp = check(request, None)
            write(response, stamp + 1)
            answered.release()

    def call(stamp: int) -> None:
        write(request, stamp)
        asked.release()
        answered.acquire()
        check(response, stamp + 1)

    with forked.server(serve):
        call_in_turns(case, call)
        call(forked.STOP)


if __name__ == "__main__":
    {"pipe": pipe, "shm": shm}[sys.argv[1]](sys.argv[2], int(sys.argv[3]))
