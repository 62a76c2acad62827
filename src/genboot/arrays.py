"""The array type of signatures, and arrays that JAX can share."""

from math import prod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """JAX reads an array in place, with no copy, only if it starts on a 64-byte boundary."""
    size = prod(shape) * np.dtype(dtype).itemsize
    spare = np.empty(size + 64, np.uint8)
    skip = -spare.ctypes.data % 64
    return spare[skip : skip + size].view(dtype).reshape(shape)
