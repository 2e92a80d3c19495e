"""Letting traced data through the checks that are written for concrete data."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxlin.core.types import Array


def holds_tracers(values: Any) -> bool:
    """A list is judged by its first entry, since it may be long."""
    while isinstance(values, list | tuple) and values:
        values = values[0]
    return isinstance(values, jax.core.Tracer)


def placeholder(values: Any, entries: ArrayLike = 1.0) -> Any:
    """``values``, or if they are traced an array of their shape that repeats ``entries``."""
    if not holds_tracers(values):
        return values
    values = jnp.asarray(values)
    if values.dtype.kind == "c":
        entries = 1j
    return (
        np.resize(entries, values.shape)
        if np.ndim(entries)
        else np.broadcast_to(entries, values.shape)
    )


def actual(values: Any, checked: Any) -> Array:
    """What the checks would have returned for ``values`` in place of their placeholder, in JAX."""
    if not holds_tracers(values):
        return jnp.asarray(checked, float)
    values = jnp.asarray(values, float)
    if values.size == checked.size:
        return values.reshape(checked.shape)
    return jnp.broadcast_to(values.reshape(-1, *[1] * (checked.ndim - 1)), checked.shape)
