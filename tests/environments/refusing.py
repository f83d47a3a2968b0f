"""refusing.py COMMAND... runs a command that gets gVisor's answers, and so do its children.

MADV_POPULATE_WRITE, MADV_REMOVE and punching holes are refused.
"""

import ctypes
import errno
import os
import platform
import struct
import sys

MADVISE, FALLOCATE = {"x86_64": (28, 285), "aarch64": (233, 47)}[platform.machine()]
MADV_REMOVE, MADV_POPULATE_WRITE, PUNCH_HOLE_KEEP_SIZE = 9, 23, 3
LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
ALLOW, FAIL = 0x7FFF0000, 0x50000
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, SECCOMP_MODE_FILTER = 22, 38, 2


def refuse(call, argument, value, error):
    return [
        (LOAD, 0, 0, 0),
        (JUMP_IF_EQUAL, 0, 3, call),
        (LOAD, 0, 0, 16 + 8 * argument),
        (JUMP_IF_EQUAL, 0, 1, value),
        (RETURN, 0, 0, FAIL | error),
    ]


steps = [
    *refuse(MADVISE, 2, MADV_POPULATE_WRITE, errno.EINVAL),
    *refuse(MADVISE, 2, MADV_REMOVE, errno.ENOSYS),
    *refuse(FALLOCATE, 1, PUNCH_HOLE_KEEP_SIZE, errno.EOPNOTSUPP),
    (RETURN, 0, 0, ALLOW),
]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
program = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))
prctl = ctypes.CDLL(None, use_errno=True).prctl
prctl.argtypes = [ctypes.c_int, *[ctypes.c_size_t] * 4]
if prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) or prctl(
    PR_SET_SECCOMP, SECCOMP_MODE_FILTER, ctypes.addressof(program), 0, 0
):
    sys.exit(f"installing a seccomp filter: {os.strerror(ctypes.get_errno())}")
os.execvp(sys.argv[1], sys.argv[1:])
