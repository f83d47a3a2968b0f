"""Which interpreters can load the modules that come built. The wheel's build runs this file too, by itself."""

import os
import sys

MACHINES = "x86_64", "aarch64", "s390x"
OLDEST_GLIBC = 2, 28


def _glibc_version() -> tuple[int, ...] | None:
    try:
        name, version = (os.confstr("CS_GNU_LIBC_VERSION") or "").split()
    except (OSError, ValueError):  # musl does not know the setting
        return None
    return tuple(int(number) for number in version.split(".")[:2]) if name == "glibc" else None


def is_free_threaded() -> bool:
    return "t" in sys.abiflags


def obstacle() -> str | None:
    """Names what keeps this interpreter from loading a built module, if anything does."""
    if sys.platform != "linux":
        return sys.platform
    if sys.implementation.name != "cpython":
        return sys.implementation.name
    if is_free_threaded():
        return "free-threaded Python"
    if sys.maxsize < 1 << 32:
        return "32-bit Python"
    if os.uname().machine not in MACHINES:
        return os.uname().machine
    glibc = _glibc_version()
    if glibc is None:
        return "a C library other than glibc"
    if glibc < OLDEST_GLIBC:
        return "glibc before {}.{}".format(*OLDEST_GLIBC)
    return None
