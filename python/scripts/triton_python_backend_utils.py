"""The module that Triton's Python models import."""

from typing import TYPE_CHECKING

from _tensorduct_launcher.launch import provide_api

if TYPE_CHECKING:
    from tensorduct._triton.utils import *  # noqa: F403

provide_api(globals())
