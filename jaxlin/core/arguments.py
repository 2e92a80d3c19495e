"""Checks of the scalar settings that users pass."""

import operator
from typing import Any

import jax
import numpy as np

from jaxlin.core.control import is_traced


def require_concrete(name: str, values: Any) -> None:
    if is_traced(values):
        raise traced_error(name)


def traced_error(name: str) -> TypeError:
    return TypeError(
        f"{name} is traced by jax.jit, vmap or grad, but this needs its value. Only "
        "fit, minimize and predictions take traced values, and only as data or in a model"
    )


def setting(name: str, value: Any, *, positive: bool = False) -> Any:
    """:func:`number`, or a traced one. That cannot be refused, so it is NaN if out of range."""
    if not isinstance(value, jax.core.Tracer):
        return number(name, value, positive=positive)
    if value.ndim:
        raise TypeError(f"{name} must be a single number, not an array of shape {value.shape}")
    return nan_unless(value > 0 if positive else value >= 0, value)


def nan_unless(valid: Any, values: Any) -> Any:
    return jax.numpy.where(valid, values, np.nan)


def number(name: str, value: Any, *, positive: bool = False) -> float:
    """``value`` as a finite float that is at least zero, or above it if ``positive``."""
    require_concrete(name, value)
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


def brief(value: Any) -> str:
    """A number as it is shown in a model's name."""
    return "..." if is_traced(value) or np.ndim(value) else format(value, "g")
