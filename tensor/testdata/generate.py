"""Write the fixtures beside this script. Needs NumPy 2 and ml_dtypes."""

import zlib
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

HERE = Path(__file__).parent
BF16 = np.dtype(ml_dtypes.bfloat16)


def save(name: str, array: NDArray[Any]) -> None:
    np.save(HERE / f"{name}.npy", array)


def save_both_orders(name: str, array: NDArray[Any]) -> None:
    save(f"{name}_le", array.astype(array.dtype.newbyteorder("<")))
    save(f"{name}_be", array.astype(array.dtype.newbyteorder(">")))


def datatypes() -> None:
    save("bool", np.array([[True, False, True], [False, False, True]]))
    for name in (f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)):
        limits = np.iinfo(name)
        array = np.array([[0, 1, 2], [100, limits.min, limits.max]], name)
        (save if array.itemsize == 1 else save_both_orders)(name, array)
    floats = np.array([[0, 1, -2.5], [0.15625, 1024, np.inf]])
    for name in ("fp16", "fp32", "fp64"):
        save_both_orders(name, floats.astype(f"float{name[2:]}"))
    save_both_orders("bf16", floats.astype(BF16))


def strings() -> None:
    save("bytes", np.array([[b"", b"a", b"a\0b"], [b"\xff\xfe", b"\0x", b"longest"]]))
    save("bytes_scalar", np.array(b"one"))
    save("bytes_blank", np.array([b"", b""]))
    save("bytes_empty", np.array([], "S"))
    save("bytes_zero_width", np.ndarray((3,), "S0"))
    save("text_zero_width", np.ndarray((3,), "<U0"))
    text = np.array([["", "a\0b", "naïve"], ["日本語", "🙂" * 5, "Ā"]])
    save_both_orders("text", text)
    save("text_fortran", np.asfortranarray(text.astype(">U5")))


def layouts() -> None:
    counting = np.arange(24, dtype="<i2").reshape(2, 3, 4)
    save("scalar", np.array(2.5, "<f8"))
    save("empty", np.zeros((2, 0, 3), "<f4"))
    save("fortran", np.asfortranarray(counting))
    save("bool_nonzero", np.array([0, 1, 2, 255], "u1").view(np.bool_))
    save("rank64", np.full((1,) * 64, 7, "u1"))
    # This header is aligned before it is padded, and NumPy still pads it.
    save("full_padding", np.zeros((0, 100) + (1,) * 12, "u1"))
    for major in (2, 3):
        with (HERE / f"version{major}.npy").open("wb") as file:
            np.lib.format.write_array(file, counting, version=(major, 0))


def refused() -> None:
    save("object", np.array([b"a", None], object))
    save("structured", np.zeros(1, [("x", "<f4"), ("名", "<i4")]))
    save("complex", np.zeros(1, "<c8"))
    save("datetime", np.zeros(1, "<M8[s]"))
    save("timedelta", np.zeros(1, "<m8[s]"))
    save("longdouble", np.zeros(1, np.longdouble))
    save("void", np.zeros(1, "<V2"))
    save("float8", np.zeros(1, ml_dtypes.float8_e4m3fn))
    save("surrogate", np.array(["ok", "\ud800"], "<U2"))
    np.savez(HERE / "archive.npz", x=np.zeros(1, "u1"))
    with (HERE / "two_arrays.npy").open("wb") as file:
        np.save(file, np.zeros(1, "u1"))
        np.save(file, np.ones(1, "u1"))


def rounding(name: str, dtype: np.dtype[Any]) -> None:
    """Save a CRC of rounded float32 values for each sign and finite exponent."""
    upper = np.arange(1 << 11, dtype="u4")[:, None] << 12
    fractions = (upper | np.array([0, 1, 0xFFF], "u4")).ravel()
    sums = np.zeros((2, 255), "<u4")
    for sign, exponent in np.ndindex(sums.shape):
        values = (fractions | np.uint32(sign << 31 | exponent << 23)).view("f4")
        with np.errstate(over="ignore"):
            rounded = values.astype(dtype).view("u2").astype("<u2")
        sums[sign, exponent] = zlib.crc32(rounded.tobytes())
    save(name, sums)


if __name__ == "__main__":
    datatypes()
    strings()
    layouts()
    refused()
    rounding("rounding_fp16", np.dtype(np.float16))
    rounding("rounding_bf16", BF16)
