"""Another name for triton_python_backend_utils, which some models use in annotations."""

from typing import TYPE_CHECKING

from _tensorduct_launcher.launch import provide_api

if TYPE_CHECKING:
    from tensorduct._triton.utils import *  # noqa: F403

provide_api(globals())
