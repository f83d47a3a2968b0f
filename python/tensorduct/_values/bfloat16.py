"""BF16 arrays, which NumPy by itself cannot hand to another library."""

from typing import Any

import numpy as np

from .datatypes import BF16, BF16_BITS, Array, DType, dtype_of
from .dlpack import export_bfloat16


class Bfloat16Array(np.ndarray[Any, Any]):
    """An array like any other, but that `torch.from_dlpack` takes it."""

    def __dlpack__(self, /, **options: Any) -> Any:
        if self.dtype == BF16_BITS or self.dtype.name == "bfloat16":
            return export_bfloat16(self, **options)
        return np.asarray(self).__dlpack__(**options)

    def __array_wrap__(self, result: Any, context: Any = None, return_scalar: bool = False, /) -> Any:
        """Arithmetic gives NumPy's own arrays and scalars."""
        return np.asarray(result) if result.ndim else result[()]

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __reduce_ex__(self, protocol: Any, /) -> Any:
        """Reading a pickle does not take this package."""
        return np.asarray(self).__reduce_ex__(protocol)


def kind() -> tuple[type[Array], DType]:
    return Bfloat16Array, dtype_of(BF16)
