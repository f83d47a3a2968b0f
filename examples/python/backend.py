"""Calls the "scale" model of either example stub, for its output y alone."""

import numpy as np
import tensorduct

with tensorduct.connect("scale") as model:
    y = model.call({"x": np.arange(1000, dtype=np.float32)}, ["y"])["y"].astype(int)
    print(y[:4], "...", y[-1])
