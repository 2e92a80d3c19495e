"""Checks of the scalar settings that users pass."""

import operator
from typing import Any

import numpy as np


def number(name: str, value: Any, *, positive: bool = False) -> float:
    """``value`` as a finite float that is at least zero, or above it if ``positive``."""
    array = np.asarray(value)
    if array.ndim or array.dtype.kind not in "iuf":
        raise TypeError(f"{name} must be a single number, not {value!r}")
    result = float(array)
    if not 0 <= result < np.inf or (positive and result == 0):
        bound = "above 0" if positive else "at least 0"
        raise ValueError(f"{name} must be finite and {bound}, not {value!r}")
    return result


def count(name: str, value: Any, *, least: int = 0) -> int:
    """``value`` as an integer of at least ``least``."""
    try:
        result = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if result < least:
        raise ValueError(f"{name} must be at least {least}, not {value!r}")
    return result
