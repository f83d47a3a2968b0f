"""A message there and back over two topics, in Python: python -m compare.peer_topics tensorduct|iceoryx2 CASE BYTES"""

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from python_work import UINT8, call_in_turns, check, write

from . import forked

THERE, BACK = f"there-{os.getpid()}", f"back-{os.getpid()}"


def over_tensorduct(case: str, size: int) -> None:
    import tensorduct

    near, far = forked.CONTEXT.Pipe()

    def serve() -> None:
        with tensorduct.subscribe(THERE) as requests, tensorduct.publish(BACK) as replies:
            far.send(True)
            for request in requests:
                stamp = check(request["in"], None)
                if stamp == forked.STOP:
                    return
                payload = replies.empty(size, UINT8)
                write(payload, stamp + 1)
                replies.send({"out": payload})

    def call(stamp: int) -> None:
        payload = requests.empty(size, UINT8)
        write(payload, stamp)
        requests.send({"in": payload})
        check(next(replies)["out"], stamp + 1)

    with forked.server(serve):
        near.recv()
        with tensorduct.subscribe(BACK) as replies, tensorduct.publish(THERE) as requests:
            call_in_turns(case, call)
            requests.send({"in": np.zeros(size, UINT8)})  # whose stamp is STOP


def over_iceoryx2(case: str, size: int) -> None:
    import iceoryx2  # type: ignore[import-not-found]

    bytes_at: Any = (ctypes.c_uint8 * size).from_address
    near, far = forked.CONTEXT.Pipe()  # the server sleeps on this between turns
    cores = sorted(os.sched_getaffinity(0))[:2]  # two ends that poll must not share one

    def open_ends(sent: str, received: str) -> tuple[Any, Any]:
        iceoryx2.set_log_level(iceoryx2.LogLevel.Error)
        builder = iceoryx2.NodeBuilder.new().signal_handling_mode(iceoryx2.SignalHandlingMode.Disabled)
        node = builder.create(iceoryx2.ServiceType.Ipc)
        outward, inward = (
            node.service_builder(iceoryx2.ServiceName.new(name))
            .publish_subscribe(iceoryx2.Slice[ctypes.c_uint8])
            .payload_alignment(iceoryx2.Alignment.new(64))
            .max_publishers(1)
            .max_subscribers(1)
            .open_or_create()
            for name in (sent, received)
        )
        return outward.publisher_builder().initial_max_slice_len(size).create(), inward.subscriber_builder().create()

    def serve() -> None:
        os.sched_setaffinity(0, cores[-1:])
        replies, requests = open_ends(BACK, THERE)
        far.send(True)
        while far.recv():
            far.send(True)
            stamp = None
            while stamp != forked.STOP:
                while (request := requests.receive()) is None:
                    pass
                stamp = check(np.frombuffer(bytes_at(request.payload_ptr), UINT8), None)
                reply = replies.loan_slice_uninit(size)
                write(np.frombuffer(bytes_at(reply.payload_ptr), UINT8), stamp + 1)
                reply.assume_init().send()
                request.delete()

    def call(stamp: int) -> None:
        request = requests.loan_slice_uninit(size)
        write(np.frombuffer(bytes_at(request.payload_ptr), UINT8), stamp)
        request.assume_init().send()
        while (reply := replies.receive()) is None:
            pass
        check(np.frombuffer(bytes_at(reply.payload_ptr), UINT8), stamp + 1)

    @contextlib.contextmanager
    def turn() -> Iterator[None]:
        near.send(True)
        near.recv()
        yield
        call(forked.STOP)

    with forked.server(serve):
        os.sched_setaffinity(0, cores[:1])
        near.recv()
        requests, replies = open_ends(THERE, BACK)
        call_in_turns(case, call, turn)
        near.send(False)


if __name__ == "__main__":
    {"tensorduct": over_tensorduct, "iceoryx2": over_iceoryx2}[sys.argv[1]](sys.argv[2], int(sys.argv[3]))
