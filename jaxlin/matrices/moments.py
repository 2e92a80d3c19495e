"""The weighted mean and standard deviation of each column of an array."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxlin.core.control import namespace
from jaxlin.core.types import Array

RARE_ROWS = 3

PANEL_ELEMENTS = 500_000  # the most that are converted to float64 at a time
SAFE_SPREAD = 1e140  # beyond this, or below its inverse, squares leave the range of float64


class Moments(NamedTuple):
    """The mean and the standard deviation of each column."""

    mean: Array
    sd: Array
    rare: Array | None = None
    """Marks the columns that vary, but in hardly any rows of the sample. None if there are none."""

    @property
    def units(self) -> Array:
        """What ``standardize`` divides each column by."""
        return namespace(self.sd).where(self.sd > 0, self.sd, 1.0)


def exact_moments(X: NDArray[Any], index: Any, weights: NDArray[Any] | None) -> Moments:
    """The moments over the rows ``index``, in NumPy."""
    X = X[index]
    share = (
        np.full(len(X), 1 / len(X)) if weights is None else weights[index] / weights[index].sum()
    )
    origin = X[share.argmax()].astype(float)  # makes a constant column exactly zero
    mean, sd = np.empty_like(origin), np.empty_like(origin)
    width = max(1, PANEL_ELEMENTS // len(X))
    for first in range(0, len(origin), width):
        columns = slice(first, first + width)
        deviations = X[:, columns] - origin[columns]
        mean[columns] = shift = share @ deviations
        sd[columns] = np.sqrt(abs(share @ (deviations * deviations) - shift**2))
        if not (sd[columns].min() > 1 / SAFE_SPREAD and sd[columns].max() < SAFE_SPREAD):
            reach = np.maximum(abs(deviations).max(axis=0), np.finfo(float).tiny)
            sd[columns] = reach * np.sqrt(share @ ((deviations - shift) / reach) ** 2)
    return Moments(origin + mean, sd)


def robust_centre(X: NDArray[Any], weights: NDArray[Any] | None, mean: Array) -> Array:
    """The mean, or a middle value where a wild entry has dragged the mean far from all the rest.

    About such a mean the other rows would look constant, and so like the intercept.
    """
    rows: Any = range(len(X)) if weights is None else np.flatnonzero(weights)
    sample = np.sort(X[list(rows[:: len(rows) // 9 + 1])].astype(float), axis=0)
    low, middle, high = sample[len(sample) * np.array([1, 2, 3]) // 4]
    return np.where((abs(mean - middle) > 100 * (high - low)) & (high > low), middle, mean)


def rare_columns(sample: NDArray[Any], sd: Array) -> Array:
    """Marks the columns that vary, but in hardly any rows of the sample."""
    usual = np.median(sample[:: max(1, len(sample) // 4 - 1)], axis=0)
    return (np.count_nonzero(sample != usual, axis=0) <= RARE_ROWS) & (sd > 0)


def traced_moments(X: Array, weights: Array) -> Moments:
    """The moments in JAX, with derivatives. Rows that are not finite must have no weight."""
    share = weights / weights.sum()
    origin = X[share.argmax()][None]  # makes a constant column exactly zero
    deviations = jnp.where((weights > 0)[:, None] | jnp.isfinite(X**2), X - origin, 0.0)
    shift = share @ deviations
    # Squares of the deviations themselves could leave the range of float32.
    unit = jax.lax.stop_gradient(share @ abs(deviations))
    unit = jnp.where(unit > 0, unit, 1.0)
    variance = share @ ((deviations - shift[None]) / unit[None]) ** 2
    sd = jnp.where(variance == 0, 0.0, jnp.sqrt(jnp.where(variance == 0, 1.0, variance)))
    return Moments(origin[0] + shift, unit * sd)
