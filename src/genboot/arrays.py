"""The array type of signatures, and arrays that JAX and the vector kernels can share."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

type Array = NDArray[Any]


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """JAX reads an array in place, with no copy, only if it starts on a 64-byte boundary.

    A row of `lanes` needs 128.
    """
    size = prod(shape) * np.dtype(dtype).itemsize
    spare = np.empty(size + 128, np.uint8)
    skip = -spare.ctypes.data % 128
    return spare[skip : skip + size].view(dtype).reshape(shape)
