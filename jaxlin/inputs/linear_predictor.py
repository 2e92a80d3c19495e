"""``X @ coef + intercept + offset`` for new data, with checks."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.core.types import Array
from jaxlin.inputs.checks import SCAN_ELEMENTS, as_offset, require_finite
from jaxlin.inputs.frames import Schema, as_table, numeric
from jaxlin.inputs.placeholders import actual, holds_tracers, placeholder
from jaxlin.inputs.series import require_aligned
from jaxlin.inputs.sparse import Sparse


def linear_predictor(
    X: Any,
    schema: Schema,
    coef: Array,
    intercept: Array,
    offset: Any = None,
    origin: Array | None = None,
) -> Array:
    """The etas: in JAX if the coefficients are or anything is traced, and otherwise in NumPy.

    With an ``origin``, the intercept is eta at that row, and not at zero.
    """
    require_aligned(X=X, offset=offset)
    in_jax = isinstance(coef, jax.Array) or holds_tracers(X) or holds_tracers(offset)
    known = numeric(as_table(placeholder(X)), schema, None, "a traced fit" if in_jax else None)
    if known.shape[1] != len(coef):
        raise ValueError(f"X has {known.shape[1]} columns but the fit has {len(coef)}")
    shift = as_offset(placeholder(offset), len(known), coef.shape[1:])
    if in_jax:
        require_finite("X", known)
        eta: Array = jnp.matmul(_about(origin, X, known), jnp.asarray(coef), precision="highest")
        eta += jnp.asarray(intercept)[None]
        return eta if shift is None else eta + actual(offset, shift)
    with np.errstate(all="ignore"):
        eta = product(known, coef)
    if not np.isfinite(eta).all():
        require_finite("X", known)
    eta += intercept if origin is None else intercept - np.asarray(origin, float) @ coef
    if shift is not None:
        eta += shift
    return eta


def _about(origin: Array | None, X: Any, known: Array) -> Array:
    """X in JAX, less any ``origin``. A concrete X keeps the digits that float32 would round off."""
    values = actual(X, known)
    if origin is None:
        return values
    values = values - jnp.asarray(origin)[None]
    if holds_tracers(X):
        return values
    # Without the barrier, XLA would add the two constants first.
    return jax.lax.optimization_barrier(values) + (known - known.astype(values.dtype))


def product(X: Any, coef: Array) -> Array:
    """``X @ coef``, converting an X of another type a part at a time."""
    if isinstance(X, Sparse) or X.dtype == np.float64:
        return X @ coef
    eta, step = np.empty((len(X), *coef.shape[1:])), max(1, SCAN_ELEMENTS // max(len(coef), 1))
    for first in range(0, len(X), step):
        np.matmul(X[first : first + step], coef, out=eta[first : first + step])
    return eta
