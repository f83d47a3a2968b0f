import ctypes
import getpass
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import triton_python_backend_utils as pb_utils

EDITION = 1


def privileges():
    status = dict(line.split(":\t", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return {
        "uid": os.getuid(),
        "name": getpass.getuser(),
        "capabilities": int(status["CapPrm"], 16) | int(status["CapBnd"], 16),
        "read_only_root": bool(os.statvfs("/").f_flag & os.ST_RDONLY),
    }


def blas_threads():
    (library,) = (Path(np.__file__).parent.parent / "numpy.libs").glob("*openblas*")
    return ctypes.CDLL(str(library)).scipy_openblas_get_num_threads64_()


def orphan():
    """Returns the id of a process that outlives its parent, and then ends."""
    return int(subprocess.check_output(["sh", "-c", "sleep 0.1 & echo $!"]))


def added_package():
    import humanize

    return humanize.ordinal(2)


def edition():
    return EDITION


class TritonPythonModel:
    def execute(self, requests):
        answers = [globals()[request.inputs()[0].as_numpy()[0].decode()]() for request in requests]
        tensors = [pb_utils.Tensor("answer", np.array([json.dumps(answer)], dtype=object)) for answer in answers]
        return [pb_utils.InferenceResponse([tensor]) for tensor in tensors]
