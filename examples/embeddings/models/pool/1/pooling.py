from typing import Any

import numpy as np


def pool(states: Any, mask: Any) -> Any:
    """Returns the mean of each sentence's tokens, less its padding, scaled to length 1."""
    sums = (mask[:, None, :].astype(np.float32) @ states)[:, 0]
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)
