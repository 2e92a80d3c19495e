"""Memory: arrays that XLA can read without copying them, and the reuse of freed ones."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

ALIGNMENT = 64  # bytes

# glibc gives freed memory back to the system, and faults it in again page by page, unless it has
# seen a larger block freed. Freeing one now, untouched, makes first calls up to a fifth faster.
np.empty(24 * 2**20, np.uint8)


def aligned(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """An empty array that XLA can share. Pages that are never written take no memory."""
    size, itemsize = math.prod(shape), np.dtype(dtype).itemsize
    buffer = np.empty(size + ALIGNMENT // itemsize, dtype)
    skip = -address(buffer) % ALIGNMENT // itemsize
    return buffer[skip : skip + size].reshape(shape)


def address(array: NDArray[Any]) -> int:
    return array.__array_interface__["data"][0]
