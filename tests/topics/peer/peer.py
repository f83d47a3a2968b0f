"""The peer that main.go describes, in Python."""

import signal
import sys

import numpy as np
import tensorduct as td

FRAME_WORDS = 25_000


def publish(count: int) -> None:
    with td.publish("camera") as publisher:
        for n in range(count):
            frame = publisher.empty(FRAME_WORDS, np.uint32)
            frame[:] = n
            publisher.send({"frame": frame, "n": np.uint64(n)}, params={"label": f"message {n}"})
        print("sent", flush=True)
        signal.pause()


def subscribe(depth: int, drops: bool) -> None:
    with td.subscribe("camera", depth=depth, when_full="drop" if drops else "wait") as subscriber:
        print("subscribed", flush=True)
        for message in subscriber:
            n, frame = int(message["n"]), message["frame"]
            if frame.shape != (FRAME_WORDS,) or (frame != n).any() or message.params != {"label": f"message {n}"}:
                sys.exit(f"message {n} is wrong")
            del message, frame
            print(f"{n} {subscriber.missed}\n", end="", flush=True)  # one write, so that no test reads half a line


signal.signal(signal.SIGTERM, lambda *_: sys.exit())
if sys.argv[1] == "publish":
    publish(int(sys.argv[2]))
else:
    subscribe(int(sys.argv[2]), sys.argv[3] == "drop")
