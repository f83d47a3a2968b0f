"""Publishes a bright square that moves over a dark 1080p image: camera.py [FRAMES]"""

import sys
import time

import numpy as np
import tensorduct as td

FRAMES_PER_SECOND = 30
frames = int(sys.argv[1]) if sys.argv[1:] else 150

with td.publish("camera") as camera:
    start = time.monotonic()
    for number in range(frames):
        time.sleep(max(start + number / FRAMES_PER_SECOND - time.monotonic(), 0))
        image = camera.empty((1080, 1920, 3), np.uint8)  # in shared memory
        image[:] = 16
        left = 10 * number % 1820
        image[500:600, left : left + 100] = 240
        camera.send({"image": image}, params={"number": number, "last": number == frames - 1})
