"""iceoryx2's request-response pattern in Python: python -m compare.peer_iceoryx2 CASE BYTES"""

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator
from typing import Any

import iceoryx2  # type: ignore[import-not-found]
import numpy as np

from python_work import UINT8, call_in_turns, check, write

from . import forked


def open_service(name: str) -> Any:
    iceoryx2.set_log_level(iceoryx2.LogLevel.Error)
    builder = iceoryx2.NodeBuilder.new().signal_handling_mode(iceoryx2.SignalHandlingMode.Disabled)
    payload, alignment = iceoryx2.Slice[ctypes.c_uint8], iceoryx2.Alignment.new(64)
    return (
        builder.create(iceoryx2.ServiceType.Ipc)
        .service_builder(iceoryx2.ServiceName.new(name))
        .request_response(payload, payload)
        .request_payload_alignment(alignment)
        .response_payload_alignment(alignment)
        .max_clients(1)
        .max_servers(1)
        .max_active_requests_per_client(1)
        .max_response_buffer_size(1)
        .open_or_create()
    )


def main(case: str, size: int) -> None:
    name = f"compare-{os.getpid()}"
    bytes_at: Any = (ctypes.c_uint8 * size).from_address
    near, far = forked.CONTEXT.Pipe()  # the server sleeps on this between turns
    cores = sorted(os.sched_getaffinity(0))[:2]  # two ends that poll must not share one

    def serve() -> None:
        os.sched_setaffinity(0, cores[-1:])
        server = open_service(name).server_builder().initial_max_slice_len(size).create()
        far.send(True)
        while far.recv():
            far.send(True)
            stamp = None
            while stamp != forked.STOP:
                while (request := server.receive()) is None:
                    pass
                stamp = check(np.frombuffer(bytes_at(request.payload_ptr), UINT8), None)
                response = request.loan_slice_uninit(size)
                write(np.frombuffer(bytes_at(response.payload_ptr), UINT8), stamp + 1)
                response.assume_init().send()
                request.delete()

    def call(stamp: int) -> None:
        request = client.loan_slice_uninit(size)
        write(np.frombuffer(bytes_at(request.payload_ptr), UINT8), stamp)
        pending = request.assume_init().send()
        while (response := pending.receive()) is None:
            pass
        check(np.frombuffer(bytes_at(response.payload_ptr), UINT8), stamp + 1)

    @contextlib.contextmanager
    def turn() -> Iterator[None]:
        near.send(True)
        near.recv()
        yield
        call(forked.STOP)

    with forked.server(serve):
        os.sched_setaffinity(0, cores[:1])
        near.recv()
        client = open_service(name).client_builder().initial_max_slice_len(size).create()
        call_in_turns(case, call, turn)
        near.send(False)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
