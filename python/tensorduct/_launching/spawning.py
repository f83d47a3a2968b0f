"""`spawn`, and its handle."""

import contextlib
import numbers
import os
import sys
import weakref
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from .._base import settings
from .._base.errors import invalid
from .._calling.model import Model, _Address, _address_of
from .._serving.stub import Stub

if TYPE_CHECKING:
    from .daemon import Daemon

IMPORTING = "TENSORDUCT_IMPORTING"  # an instance has this variable until it has found its function


def spawn(
    model: "Stub | str | os.PathLike[str]",
    *,
    instances: int | None = None,
    execute_timeout: float | None = None,
    start_timeout: float | None = None,
    env: Mapping[str, str] | None = None,
    budget: int | str | None = None,
    wait: float | None = settings.WAIT_SECONDS,
    error_responses: bool = False,
) -> "SpawnedModel":
    """Runs a model in processes of its own, and returns a handle once every instance is up. It needs no daemon.

    `model` is what `tensorduct.model` has declared, a model's folder, or "FILE.py:FUNCTION". `instances` is 1 by
    default, or what a folder's config says. An instance that dies is restarted, and so is an instance whose call
    has run for `execute_timeout` seconds. `start_timeout` limits the wait here, and `env` adds to the instances'
    environment. The other arguments are those of `connect`.

    The instances end when the handle is closed or dropped, and when this process ends in any way.
    """
    # Only a program that spawns pays for these imports.
    from .daemon import Daemon

    if IMPORTING in os.environ:
        raise invalid(
            "spawn was called while an instance was importing its model, so each instance would start another; "
            'put the call in a function, or under `if __name__ == "__main__":`'
        )
    if instances is not None and not (isinstance(instances, numbers.Integral) and 0 < int(instances) < 2**31):
        raise invalid(f"instances must be a whole number above 0, not {instances!r}")
    _check_seconds("execute_timeout", execute_timeout)
    _check_seconds("start_timeout", start_timeout)
    address = _address_of("", None, budget, wait, error_responses)
    order: dict[str, Any] = {
        "instances": int(instances or 0),
        "execute_seconds": min(float(execute_timeout or 0), 1e9),
        "python": sys.executable,
    }
    with contextlib.ExitStack() as on_failure:
        if isinstance(model, Stub):
            from .packing import packed

            with packed(model) as function_order:
                daemon = Daemon(order | function_order, env or {})
        elif isinstance(model, str | os.PathLike):
            daemon = Daemon(order | {"target": os.fspath(model)}, env or {})
        else:
            raise invalid(f"spawn takes a function that tensorduct.model has declared, or a path, not {model!r}")
        on_failure.callback(daemon.stop)
        name, socket = daemon.await_model(start_timeout)
        handle = SpawnedModel(address._replace(name=name, socket=settings.socket_path(socket)), daemon)
        on_failure.callback(handle.close)
        handle._handle.await_link(settings.WAIT_SECONDS).next()
        on_failure.pop_all()
    return handle


def _check_seconds(name: str, value: object) -> None:
    if value is not None and not (isinstance(value, numbers.Real) and float(value) > 0):
        raise invalid(f"{name} must be a number of seconds above 0, or None for no limit, not {value!r}")


class SpawnedModel(Model):
    """A handle that owns its model's instances. A pickled or forked copy calls them, but does not own them."""

    def __init__(self, address: _Address, daemon: "Daemon") -> None:
        """Use `spawn`."""
        super().__init__(address)
        self._stop = weakref.finalize(self, _shut_down, self._handle.close, daemon)

    @property
    def socket(self) -> str:
        """The private socket, for `connect` and for `tensorduct status --socket`."""
        return os.fsdecode(self._address.socket)

    def close(self) -> None:
        """Also stops the instances, and waits for their end. An instance that takes over 5 seconds is killed."""
        self._stop()


def _shut_down(close_handle: Callable[[], None], daemon: "Daemon") -> None:
    close_handle()  # first, so that the instances have no calls to finish
    daemon.stop()
