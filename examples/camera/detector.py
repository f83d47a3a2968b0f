"""Finds the square in the newest frame. It is slower than the camera, and so skips frames rather than fall behind."""

import time

import tensorduct as td

with td.subscribe("camera", depth=1, when_full="drop") as frames:
    print("watching", flush=True)
    for frame in frames:
        left = (frame["image"][:, :, 0].max(axis=0) > 128).argmax()
        time.sleep(0.1)  # in place of a real network's work
        print(f"frame {frame.params['number']}: the square is at {left}; {frames.missed} skipped", flush=True)
        if frame.params["last"]:
            break
