"""Saves every frame, at a tenth of its width and height: recorder.py FILE.npy"""

import sys

import numpy as np
import tensorduct as td

film = []
with td.subscribe("camera") as frames:
    print("recording", flush=True)
    for frame in frames:
        film.append(frame["image"][::10, ::10].copy())  # a view would keep the whole frame
        if frame.params["last"]:
            break
np.save(sys.argv[1], film)
print(f"saved {len(film)} frames")
