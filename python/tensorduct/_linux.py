"""System calls and constants that Python lacks: always, or if it was built against an old libc, as conda-forge's is."""

import ctypes
import os
import platform

F_ADD_SEALS, F_GET_SEALS = 1033, 1034
F_SEAL_SEAL, F_SEAL_SHRINK, F_SEAL_GROW, F_SEAL_FUTURE_WRITE = 0x1, 0x2, 0x4, 0x10
MAP_FIXED, MAP_NORESERVE = 0x10, 0x4000
MADV_POPULATE_WRITE = 23
MREMAP_TO_ADDRESS = 3

_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 0x1, 0x2
_SYS_FUTEX = {"x86_64": 202, "aarch64": 98, "riscv64": 98, "ppc64le": 221, "s390x": 238}.get(platform.machine())
_FUTEX_WAKE_OP_PRIVATE = 5 | 128
_FUTEX_OP_ADD_ZERO = 1 << 28

# For mappings that the mmap module cannot make: at a fixed address, or with no descriptor of their own.
libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.restype = ctypes.c_ssize_t
libc.mmap.argtypes = [ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
libc.munmap.argtypes = [ctypes.c_size_t, ctypes.c_size_t]
libc.madvise.argtypes = [ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int]
libc.mprotect.argtypes = [ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int]
libc.mremap.restype = ctypes.c_ssize_t
libc.mremap.argtypes = [ctypes.c_size_t, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int, ctypes.c_size_t]

# It keeps the GIL, which would be dear to win back for each of many short calls.
_syscall = ctypes.PYFUNCTYPE(ctypes.c_long, *[ctypes.c_size_t] * 7)(("syscall", libc))


def last_error() -> OSError:
    """Returns why this thread's last call of `libc` failed."""
    number = ctypes.get_errno()
    return OSError(number, os.strerror(number))


def create_memfd(name: bytes) -> int:
    """Returns a memfd that can be sealed."""
    fd: int = libc.memfd_create(name, _MFD_CLOEXEC | _MFD_ALLOW_SEALING)
    if fd < 0:
        raise last_error()
    return fd


def add_zero(address: int) -> bool:
    """Writes to a 32-bit word without changing it, even while another thread writes it. Reports whether it could.

    Python has no atomic instruction, but a futex operation has the kernel run one.
    """
    if _SYS_FUTEX is None:
        return False
    return bool(_syscall(_SYS_FUTEX, address, _FUTEX_WAKE_OP_PRIVATE, 0, 0, address, _FUTEX_OP_ADD_ZERO) >= 0)
