"""Another name for triton_python_backend_utils, which some models use in annotations."""

from tensorduct._triton.utils import *  # noqa: F403
