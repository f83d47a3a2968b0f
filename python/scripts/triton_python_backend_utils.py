"""The module that Triton's Python models import."""

from tensorduct._triton.utils import *  # noqa: F403
