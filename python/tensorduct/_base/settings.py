"""The arguments that `connect` and `serve` share, as the C library takes them."""

import numbers
import os
from typing import TypeAlias

from .. import _core
from .errors import Error, invalid

Path: TypeAlias = "str | os.PathLike[str] | None"
Param: TypeAlias = bool | int | float | str

FOREVER = 2**63 - 1
WAIT_SECONDS = 30.0
_LARGEST_BUDGET = 1 << 60

supervisor_socket: str | None = None  # in a model of a repository, whatever it does to its environment


def socket_path(path: Path) -> bytes:
    """Returns a path that means the same in any process, or no path for the daemon's default."""
    given = path or supervisor_socket or os.environ.get("TENSORDUCT_SOCKET")
    if given and not isinstance(given, str | bytes | os.PathLike):
        raise invalid(f"socket must be a path, not {given!r}")
    return os.fsencode(os.path.abspath(given)) if given else b""


def budget_bytes(budget: int | str | None) -> int:
    """Returns 0 for the default."""
    if budget is None:
        return 0
    if isinstance(budget, str):
        try:
            return _core.parse_size(budget)
        except Error as error:
            raise invalid(f"budget: {error}") from None
    if not isinstance(budget, numbers.Real) or not budget >= 0:
        raise invalid(f"budget must be a number of bytes, or a size such as '512MiB', not {budget!r}")
    return max(int(min(budget, _LARGEST_BUDGET)), 1)


def wait_ns(wait: float | None, argument: str = "wait") -> int:
    if wait is None:
        return FOREVER
    if not isinstance(wait, numbers.Real) or wait != wait:
        raise invalid(f"{argument} must be a number of seconds, or None for no limit, not {wait!r}")
    return int(min(max(float(wait), 0) * 1e9, FOREVER))
