"""``X @ coef + intercept + offset`` for new data, with checks."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.core.control import Array
from jaxlin.data.checks import SCAN_ELEMENTS, as_offset, require_finite
from jaxlin.data.frames import Schema, read_columns
from jaxlin.data.placeholders import actual, holds_tracers, placeholder


def linear_predictor(
    X: Any, schema: Schema, coef: Array, intercept: Array, offset: Any = None
) -> Array:
    """In JAX if the coefficients are, or if anything is traced. Otherwise in NumPy."""
    known = read_columns(placeholder(X), schema)
    if known.shape[1] != len(coef):
        raise ValueError(f"X has {known.shape[1]} columns but the fit has {len(coef)}")
    shift = as_offset(placeholder(offset), len(known), coef.shape[1:])
    if isinstance(coef, jax.Array) or holds_tracers(X) or holds_tracers(offset):
        require_finite("X", known)
        eta: Array = jnp.matmul(actual(X, known), jnp.asarray(coef), precision="highest")
        eta += jnp.asarray(intercept)[None]
        return eta if shift is None else eta + actual(offset, shift)
    X = known
    eta = np.empty((len(X), *coef.shape[1:]))
    step = max(1, len(X) if X.dtype == np.float64 else SCAN_ELEMENTS // max(len(coef), 1))
    with np.errstate(all="ignore"):
        for first in range(0, len(X), step):  # converts other types a part at a time
            np.matmul(X[first : first + step], coef, out=eta[first : first + step])
    if not np.isfinite(eta).all():
        require_finite("X", X)
    eta += intercept
    if shift is not None:
        eta += shift
    return eta
