"""Datatypes: their codes on the wire, their names, and their NumPy counterparts."""

import functools
from typing import Any, TypeAlias

import numpy as np

from .._base.errors import invalid
from .._base.imports import late

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
DType: TypeAlias = "np.dtype[Any]"

BYTES, BF16 = 13, 14
# Stands for BF16 without ml_dtypes. Unlike uint16, it allows no arithmetic by mistake.
BF16_BITS = np.dtype([("bfloat16", np.uint16)])

# By code, from 1.
_NAMES = "BOOL UINT8 UINT16 UINT32 UINT64 INT8 INT16 INT32 INT64 FP16 FP32 FP64 BYTES BF16"
_KINDS = "b1 u1 u2 u4 u8 i1 i2 i4 i8 f2 f4 f8 O"
NAMES = dict(enumerate(_NAMES.split(), 1))
_CODES = {name: code for code, name in NAMES.items()}
_DTYPES: dict[int, DType] = {code: np.dtype(kind) for code, kind in enumerate(_KINDS.split(), 1)}
_BY_KIND = {(dtype.kind, dtype.itemsize): code for code, dtype in _DTYPES.items()}
_TORCH_CODES = {f"torch.{dtype.name}": code for code, dtype in _DTYPES.items()} | {"torch.bfloat16": BF16}


def code_of_dtype(dtype: DType) -> int:
    """Returns the datatype that a dtype has in either byte order."""
    if dtype.kind in "OSUT":
        return BYTES
    code = BF16 if dtype.name == "bfloat16" or dtype == BF16_BITS else _BY_KIND.get((dtype.kind, dtype.itemsize))
    if code is None:
        raise invalid(f"NumPy's {dtype} is none of the datatypes {', '.join(NAMES.values())}")
    return code


def parse_datatype(datatype: Any) -> int:
    """Takes a name such as "FP32", a dtype of torch's, or anything that `numpy.dtype` does."""
    if isinstance(datatype, str) and datatype in _CODES:
        return _CODES[datatype]
    if type(datatype).__module__ == "torch" and str(datatype) in _TORCH_CODES:
        return _TORCH_CODES[str(datatype)]
    try:
        if datatype is not None:  # which NumPy would take for float64
            return code_of_dtype(np.dtype(datatype))
    except TypeError:
        pass
    raise invalid(f"{datatype!r} is not the NumPy or torch dtype, nor the name, of one of {', '.join(NAMES.values())}")


@functools.cache
def dtype_of(code: int) -> DType:
    """Returns the dtype in this host's byte order."""
    if code != BF16:
        return _DTYPES[code]
    try:
        ml_dtypes = late("ml_dtypes")
    except ImportError:
        return BF16_BITS
    bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
    return bfloat16
