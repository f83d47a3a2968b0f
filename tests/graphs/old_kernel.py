"""Runs a command, and all that it starts, as on Linux before 5.14: MADV_POPULATE_WRITE is refused."""

import ctypes
import errno
import os
import platform
import struct
import sys

MADVISE = {"x86_64": 28, "aarch64": 233, "s390x": 219}[platform.machine()]
MADV_POPULATE_WRITE = 23
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, SECCOMP_MODE_FILTER = 22, 38, 2
LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
ALLOW, FAIL_WITH = 0x7FFF0000, 0x00050000
# Offsets in struct seccomp_data.
NUMBER, THIRD_ARGUMENT = 0, 32 if sys.byteorder == "little" else 36

# Each is an operation, how many instructions to skip if true and if false, and a value.
FILTER = [
    (LOAD, 0, 0, NUMBER),
    (JUMP_IF_EQUAL, 0, 3, MADVISE),
    (LOAD, 0, 0, THIRD_ARGUMENT),
    (JUMP_IF_EQUAL, 0, 1, MADV_POPULATE_WRITE),
    (RETURN, 0, 0, FAIL_WITH | errno.EINVAL),
    (RETURN, 0, 0, ALLOW),
]


def prctl(*arguments):
    if ctypes.CDLL(None, use_errno=True).prctl(*map(ctypes.c_ulong, arguments)):
        raise OSError(ctypes.get_errno(), "prctl")


if __name__ == "__main__":
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in FILTER))
    program = ctypes.create_string_buffer(struct.pack("HP", len(FILTER), ctypes.addressof(code)))
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, ctypes.addressof(program), 0, 0)
    os.execv(sys.argv[1], sys.argv[1:])
