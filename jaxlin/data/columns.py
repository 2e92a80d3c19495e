"""The moments of the columns of a large X, from a sample of its rows or from one pass."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax.tree_util import Partial
from numpy.typing import NDArray

from jaxlin.core.types import Array
from jaxlin.data.base import Batch, Observed, sample_index
from jaxlin.data.in_memory import Execution, rows_in_memory
from jaxlin.inputs.checks import require_finite, require_finite_spreads
from jaxlin.matrices.block import Scaling
from jaxlin.matrices.moments import Moments, exact_moments, rare_columns
from jaxlin.matrices.tiles import COMPACT_ELEMENTS

SAMPLE_ROWS = 512  # gives each spread to about 3%, and a solver needs only its magnitude


def has_exact_moments(n: int, p: int) -> bool:
    """Whether X is so small that no sample is taken."""
    return n <= 2 * SAMPLE_ROWS or n * p <= COMPACT_ELEMENTS


def column_moments(X: NDArray[Any], weights: NDArray[Any] | None, *, exact: bool) -> Moments:
    """The moments of X's columns, estimated from a sample unless ``exact``.

    Either way, ``sd`` is zero only for a constant column.
    """
    live = None if weights is None or weights.all() else np.flatnonzero(weights)
    n = len(X) if live is None else len(live)
    complete = has_exact_moments(n, X.shape[1])
    index: Any = slice(None) if complete else sample_index(n, SAMPLE_ROWS)
    index = index if live is None else live[index]
    moments = exact_moments(X, index, weights)
    if not complete and (exact or weights is not None or not moments.sd.all()):
        observed = Observed(np.zeros(len(X)), weights, None)
        moments = moments_from_sums(
            moments,
            lambda scaling: rows_in_memory(X, observed, scaling, Execution.NUMPY).sum(
                Partial(column_sums)
            ),
        )
    if not np.isfinite(moments.sd).all():
        require_finite("X", X, weights)
        require_finite_spreads(moments.sd)
    if complete:
        return moments
    rare = rare_columns(X[index], moments.sd)
    return moments._replace(rare=rare if rare.any() else None)


def column_sums(batch: Batch) -> tuple[Array, Array]:
    """The kernel for each column's weighted sum and sum of squares."""
    weights = batch.weigh(np.ones(len(batch.observed.y)))
    return batch.design.rmatvec(weights), batch.design.rmatvec_squares(weights)


def moments_from_sums(rough: Moments, sums: Callable[[Scaling], Any]) -> Moments:
    """Exact moments from :func:`column_sums`, taken about rough ones so that nothing cancels."""
    scale = rough.units
    first, second = sums(Scaling(rough.mean, 1 / scale, intercept=True))
    shift, square = first[:-1] / first[-1], second[:-1] / first[-1]
    return Moments(rough.mean + scale * shift, scale * np.sqrt(abs(square - shift**2)))


def shift_and_spread(weight: Array, first: Array, second: Array) -> tuple[Array, Array]:
    """Means and deviations from :func:`column_sums`. One that is only rounding becomes zero."""
    shift, square = first / weight, second / weight
    variance = square - shift**2
    return shift, np.sqrt(np.where(variance > 1e-12 * square, variance, 0.0))
